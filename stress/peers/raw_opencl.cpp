// The floor for device tasks: every launch on one in-order queue, with no event and no tracking.
// With --read-back as the first argument, a blocking read of its result follows each launch.
#include <mutex>

#include "device.h"

using namespace bench;

static cl_context context;
static cl_command_queue queue;
static std::vector<cl_kernel> kernels;
static bool read_back;

static double run(const Config& config, Rows& rows) {
  std::vector<cl_mem> cells;
  cl_int status;
  for (Row& row : rows)
    for (u32 t = 0; t < 2; ++t)
      for (u32 i = 0; i < config.width; ++i) {
        cells.push_back(clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(u64), nullptr, &status));
        check(status, "clCreateBuffer");
        check(clEnqueueWriteBuffer(queue, cells.back(), CL_TRUE, 0, sizeof(u64), &row.cell(t, i), 0,
                                   nullptr, nullptr), "clEnqueueWriteBuffer");
      }
  const auto buffer = [&](u32 s, u32 t) { return &cells[(2 * u64{s} + t % 2) * config.width]; };
  const auto read = [&](u32 s, u32 t, u32 i) {
    check(clEnqueueReadBuffer(queue, buffer(s, t)[i], CL_TRUE, 0, sizeof(u64), &rows[s].cell(t, i), 0,
                              nullptr, nullptr), "clEnqueueReadBuffer");
  };

  std::mutex arguments;
  const auto submit_row = [&](u32 s) {
    for (u32 t = 0; t < config.steps; ++t)
      for (u32 i = 0; i < config.width; ++i) {
        const Inputs in = inputs(config, t, i);
        const auto cell = [&](u32 k) { return k ? buffer(s, t)[in[k - 1]] : buffer(s, t + 1)[i]; };
        std::unique_lock lock(arguments);
        launch(queue, kernels[in.count], in.count, cell, seed(config, t, i), config.grain);
        lock.unlock();
        if (read_back) read(s, t + 1, i);
      }
  };
  const double seconds = time_submitters(config, submit_row, [] { check(clFinish(queue), "clFinish"); });

  if (!read_back)
    for (u32 s = 0; s < config.submitters; ++s)
      for (u32 i = 0; i < config.width; ++i) read(s, config.steps, i);
  for (cl_mem cell : cells) clReleaseMemObject(cell);
  return seconds;
}

int main(int argc, char** argv) {
  read_back = argc > 1 && argv[1] == std::string_view("--read-back");
  const Config config = parse(argc - read_back, argv + read_back);
  if (config.pattern == Pattern::all_to_all && config.width > most_inputs) fail("WIDTH is over 16");
  cl_platform_id platform;
  cl_device_id device;
  cl_int status;
  check(clGetPlatformIDs(1, &platform, nullptr), "clGetPlatformIDs");
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr), "clGetDeviceIDs");
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
  check(status, "clCreateContext");
  queue = clCreateCommandQueue(context, device, 0, &status);
  check(status, "clCreateCommandQueue");
  kernels = build_kernels(context, device);
  measure("raw_opencl", config, run);
}
