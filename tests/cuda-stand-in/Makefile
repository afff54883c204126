# Builds the stand-in into $(BUILD), laid out like a CUDA toolkit. `run` calls this.

BUILD ?= $(abspath ../../target/cuda-stand-in)
CXX := $(shell command -v g++)
DEVICE := $(wildcard device/*.h)
# Compiled kernels are kept by their source and by this.
DEVICE_DIGEST := $(shell (cat $(DEVICE); $(CXX) --version) | sha256sum | cut -c-16)

CXXFLAGS := -std=c++20 -O2 -march=x86-64-v3 -Wall -Wextra -Werror -fPIC -fno-strict-aliasing \
	-fno-semantic-interposition -fcf-protection=none -MMD -MP \
	-DSTAND_IN_BUILD='"$(BUILD)"' -DSTAND_IN_DEVICE_DIGEST='"$(DEVICE_DIGEST)"' \
	-DSTAND_IN_COMPILER='"$(CXX)"' -DSTAND_IN_PATH='"$(dir $(CXX)):/usr/bin:/bin"'
# A library is never unloaded, because its signal handlers stay.
LINK = $(CXX) -shared -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete $^ -Wl,--no-as-needed -lm -o $@

objects = $(patsubst %.cpp,$(BUILD)/objects/%.o,$(1))
COMPILER := $(call objects,compiler/compile.cpp compiler/normalise.cpp compiler/translate.cpp)
TOOLKIT_HEADERS := cooperative_groups.h cooperative_groups/memcpy_async.h crt/mma.h cuda/barrier \
	cuda_bf16.h cuda_fp16.h cuda_runtime.h mma.h

toolkit: $(BUILD)/lib/libcuda.so.1 $(BUILD)/lib/libnvrtc.so.13 $(BUILD)/lib12/libnvrtc.so.12 \
	$(addprefix $(BUILD)/include/,$(TOOLKIT_HEADERS)) $(addprefix $(BUILD)/,$(DEVICE))

$(BUILD)/lib/libcuda.so.1: $(call objects,$(wildcard driver/*.cpp)) $(COMPILER)
	@mkdir -p $(@D)
	$(LINK)
	ln -sf $(@F) $(@D)/libcuda.so

$(BUILD)/lib/libnvrtc.so.13: $(BUILD)/objects/nvrtc-13.0.o $(COMPILER)
	@mkdir -p $(@D)
	$(LINK)
	ln -sf $(@F) $(@D)/libnvrtc.so

$(BUILD)/lib12/libnvrtc.so.12: $(BUILD)/objects/nvrtc-12.4.o $(COMPILER)
	@mkdir -p $(@D)
	$(LINK)

$(BUILD)/self-test: $(call objects,$(wildcard tests/*.cpp)) | toolkit
	$(CXX) $^ -L$(BUILD)/lib -lcuda -lnvrtc -o $@

$(BUILD)/objects/nvrtc-%.o: compiler/nvrtc.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -DSTAND_IN_NVRTC_VERSION='"$*"' -c $< -o $@

$(BUILD)/objects/%.o: %.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -c $< -o $@

$(BUILD)/include/%:
	@mkdir -p $(@D)
	echo "// The CUDA stand-in only checks that this header exists." >$@

$(BUILD)/device/%: device/%
	install -D -m 644 $< $@

$(call objects,compiler/compile.cpp): $(DEVICE)
-include $(wildcard $(BUILD)/objects/*.d $(BUILD)/objects/*/*.d)
%.d: ;

.PHONY: toolkit
.SECONDARY:
