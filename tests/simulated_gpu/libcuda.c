/* A CUDA driver that runs nothing. With it, numba-cuda's real host code runs to the end: typing, NVVM, linking
   to machine code for sm_90, marshalling the arguments, and the launch. Build it as libcuda.so.1. */

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The latest launch, for tests to read. */
unsigned stub_launches, stub_blocks, stub_block_size;
void *stub_stream;

#define CONTEXT ((void *)0x100)
#define ANSWER(name, parameters, effect) \
    int name parameters { effect; return 0; }

static int attribute(int which) {
    switch (which) {
        case 1: return 1024; /* threads in a block */
        case 16: return 132; /* multiprocessors */
        case 75: return 9;   /* the compute capability, major and minor */
        case 76: return 0;
        default: return 1;
    }
}

ANSWER(cuInit, (int flags), (void)flags)
ANSWER(cuDriverGetVersion, (int *version), *version = 13000)
ANSWER(cuDeviceGetCount, (int *count), *count = 1)
ANSWER(cuDeviceGet, (int *device, int index), *device = index)
ANSWER(cuDeviceGetName, (char *name), strcpy(name, "Stub GPU"))
ANSWER(cuDeviceGetAttribute, (int *value, int which), *value = attribute(which))
ANSWER(cuDeviceGetUuid, (char *uuid), memset(uuid, 1, 16))
ANSWER(cuDevicePrimaryCtxRetain, (void **context), *context = CONTEXT)
ANSWER(cuCtxGetCurrent, (void **context), *context = CONTEXT)
ANSWER(cuCtxPopCurrent, (void **context), if (context) *context = CONTEXT)
ANSWER(cuCtxGetDevice, (int *device), *device = 0)
ANSWER(cuStreamGetCtx, (void *stream, void **context), *context = CONTEXT)
ANSWER(cuMemGetInfo, (size_t *available, size_t *total), *available = *total = 80ull << 30)
ANSWER(cuLibraryLoadData, (void **library), *library = malloc(1))
ANSWER(cuLibraryGetKernel, (void **kernel), *kernel = malloc(1))
ANSWER(cuLibraryGetModule, (void **module), *module = (void *)0x500)
ANSWER(cuKernelGetFunction, (void **function), *function = (void *)0x400)
ANSWER(cuKernelGetAttribute, (int *value), *value = 0)
ANSWER(cuFuncGetAttribute, (int *value), *value = 0)
ANSWER(cuGetErrorName, (int error, const char **text), *text = "stub")
ANSWER(cuGetErrorString, (int error, const char **text), *text = "stub")

struct launch {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
};

int cuLaunchKernelEx(struct launch *launch) {
    stub_launches++;
    stub_blocks = launch->grid[0];
    stub_block_size = launch->block[0];
    stub_stream = launch->stream;
    return 0;
}

static int succeed(void) { return 0; }

/* Any call that is not above succeeds, and does nothing. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    void *own = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    *function = own ? own : (void *)succeed;
    if (status) *status = 0;
    return 0;
}
