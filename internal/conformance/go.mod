module k8s.io/dynamic-resource-allocation/structured/kallot-conformance

go 1.26.0

require github.com/kallot/kallot v0.0.0

replace github.com/kallot/kallot => ../..
