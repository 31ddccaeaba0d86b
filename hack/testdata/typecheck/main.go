// Typecheck type-checks packages from source, which is much cheaper than compiling
// their dependencies. It reads the output of go list -deps -json, without cgo, and
// exits with status 1 if any package has an error.
package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"path/filepath"
)

// A goListPackage is one object of the output of go list -json.
type goListPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	Standard        bool
}

// A packageImporter resolves the imports of one package among the checked ones.
type packageImporter struct {
	checked   map[string]*types.Package
	importMap map[string]string
}

func (p packageImporter) Import(path string) (*types.Package, error) {
	if vendored, ok := p.importMap[path]; ok {
		path = vendored
	}
	if imported := p.checked[path]; imported != nil {
		return imported, nil
	}
	return nil, fmt.Errorf("package %s is not listed before its importer", path)
}

func checkPackage(fileSet *token.FileSet, listed goListPackage, checked map[string]*types.Package) (*types.Package, error) {
	if listed.ImportPath == "unsafe" {
		return types.Unsafe, nil
	}
	var files []*ast.File
	for _, name := range listed.GoFiles {
		file, err := parser.ParseFile(fileSet, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	config := types.Config{Importer: packageImporter{checked, listed.ImportMap}, IgnoreFuncBodies: listed.Standard}
	return config.Check(listed.ImportPath, fileSet, files, nil)
}

func main() {
	log.SetFlags(0)
	fileSet := token.NewFileSet()
	checked := map[string]*types.Package{}
	for decoder := json.NewDecoder(os.Stdin); decoder.More(); {
		var listed goListPackage
		if err := decoder.Decode(&listed); err != nil {
			log.Fatal(err)
		}
		result, err := checkPackage(fileSet, listed, checked)
		if err != nil {
			log.Fatalf("%s: %v", listed.ImportPath, err)
		}
		checked[listed.ImportPath] = result
	}
	if len(checked) == 0 {
		log.Fatal("the input lists no package")
	}
	fmt.Println(len(checked), "packages have no type errors")
}
