package main

func Example() {
	main()

	// Output:
	// gang default/train has 3 pod(s) in nvidia.com/gpu.clique rack-b
	// gang default/train has 1 pod(s) in node tray-b1
	// gang default/train has 1 pod(s) in node tray-b2
	// gang default/train has 1 pod(s) in node tray-b3
	// gang default/tune needs 3 slots in one domain of level "nvidia.com/gpu.clique", but the best domain, "rack-a", has 2; its slots are limited by: node(s) could not allocate the claims (claim gpus, request gpu needs 4 devices and can use 3 of the node's 4: 1 tainted); it would fit if the nodes were idle
}
