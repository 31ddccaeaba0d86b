// Package resources converts Kubernetes quantities to integers once, so that
// evaluating a node needs only integer arithmetic.
//
// An amount is a non-negative int64: millicores for cpu, and the base unit for
// any other resource. Finer quantities are rounded up, as in kube-scheduler. A
// quantity that is negative or too large is an error; no operation overflows.
//
// A List stores amounts by name and is independent of any ledger, so it suits
// decoded objects and prepared pods. A NameIndex assigns an ID to each resource name
// of a ledger, and a Vector stores amounts by ID.
//
// The package has no global state, and its types are not synchronized.
package resources
