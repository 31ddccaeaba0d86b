package main

func Example() {
	main()

	// Output:
	// vision is idle, so search borrows its GPUs:
	//   search/index-0 runs on gpu-1
	//   search/index-1 runs on gpu-1
	//   search/index-2 runs on gpu-2
	//   search/index-3 runs on gpu-2
	// A gang that needs more than vision's share evicts no pod:
	//   vision/large-0 waits: quota "vision" has insufficient capacity for 3 pods of the gang: nvidia.com/gpu used 0 + requested 6 > limit 4 (its share of the 8 available, with a min of 4)
	//   vision/large-1 waits: quota "vision" has insufficient capacity for 3 pods of the gang: nvidia.com/gpu used 0 + requested 6 > limit 4 (its share of the 8 available, with a min of 4)
	//   vision/large-2 waits: quota "vision" has insufficient capacity for 3 pods of the gang: nvidia.com/gpu used 0 + requested 6 > limit 4 (its share of the 8 available, with a min of 4)
	// A gang within that share takes it back:
	//   vision/train-0 runs on gpu-1, evicting search/index-0, evicting search/index-1
	//   vision/train-1 runs on gpu-1
}
