package main

import "os"

func Example() {
	os.Args = []string{"place", "cluster.yaml"}
	main()
	// Output:
	// "shop" goes to "front"
	// "report-1" goes to "back"
	// "report-2" waits: "0/2 nodes fit: 1 Insufficient cpu, 1 node(s) serve the web"
}
