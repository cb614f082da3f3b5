//! A concurrent task-graph runtime for CPU workers and CUDA, HIP and OpenCL streams.
