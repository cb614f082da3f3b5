# `make` builds the peers, and `make compare` runs them beside weft. README.md lists what they need.
TARGET = $(abspath $(or $(CARGO_TARGET_DIR),../../target))
OUT = $(TARGET)/peers
WEFT = $(TARGET)/release/weft
CXXFLAGS = -std=c++20 -O3 -march=native -DNDEBUG -pthread -Wall -Wextra
PEERS = serial starpu libgomp libomp tbb raw_opencl starpu_opencl $(if $(TASKFLOW_INCLUDE),taskflow)

all: $(addprefix $(OUT)/,$(PEERS))

# Leaving out `weft cholesky` saves most of the build.
compare: all
	cargo build --locked --release --target-dir $(TARGET) --package taskweft-stress --no-default-features
	./compare.py --ours $(WEFT) --peers $(OUT) --metg
	./compare_devices.py $(WEFT) --peers $(OUT)

.PHONY: all compare

$(OUT)/serial: serial.cpp workload.h | $(OUT)
	g++ $(CXXFLAGS) $< -o $@
$(OUT)/starpu: starpu.cpp workload.h | $(OUT)
	g++ $(CXXFLAGS) $< -o $@ $(shell pkg-config --cflags --libs starpu-1.3)
$(OUT)/libgomp: openmp.cpp workload.h | $(OUT)
	g++ $(CXXFLAGS) -fopenmp $< -o $@
$(OUT)/libomp: openmp.cpp workload.h | $(OUT)
	clang++ $(CXXFLAGS) -fopenmp $< -o $@
$(OUT)/tbb: tbb.cpp workload.h | $(OUT)
	g++ $(CXXFLAGS) $< -o $@ -ltbb -ltbbmalloc
$(OUT)/taskflow: taskflow.cpp workload.h | $(OUT)
	g++ $(CXXFLAGS) -isystem $(TASKFLOW_INCLUDE) $< -o $@
$(OUT)/raw_opencl: raw_opencl.cpp device.h workload.h | $(OUT)
	g++ $(CXXFLAGS) $< -o $@ -lOpenCL
$(OUT)/starpu_opencl: starpu_opencl.cpp device.h workload.h | $(OUT)
	g++ $(CXXFLAGS) $< -o $@ $(shell pkg-config --cflags --libs starpu-1.3) -lOpenCL
$(OUT):
	mkdir -p $@
