// Package document splits YAML and JSON files into Kubernetes objects, each as JSON
// with its position in the file, and decodes them strictly.
//
// Libraries define the syntax and report its errors. This package adds limits on the
// time and memory that a file can use, parallel processing of the items of a List, fast
// paths for the YAML and the values that kubectl writes, and errors that name the line
// and the field.
package document
