// As much of libcuda, libnvrtc and libcublas as the backend calls, so that all of it, kernels included,
// runs unchanged without a GPU. `.ci/cuda` builds this and puts it on the library path under those names.
// There is one stream and no locking: run one test at a time.

#include <assert.h>
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "halves.h"
#include "threads.h"

namespace {

enum Status { OK = 0, INVALID = 1, NOT_FOUND = 500, COMPILATION_FAILED = 6 };

constexpr size_t MEMORY = size_t(4) << 30, GUARD = 1 << 20, ALIGNMENT = 16;

std::map<void*, size_t> allocations;
// The allocations that the host has never written to, as it does to weights and tables.
std::set<void*> results;

template <typename T> Status give(T* out, T value) {
    *out = value;
    return OK;
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

using Graph = std::vector<std::function<void()>>;
Graph* capturing;

Status enqueue(std::function<void()> work) {
    capturing ? capturing->push_back(work) : work();
    return OK;
}

auto allocation_of(const void* address) {
    return std::prev(allocations.upper_bound(const_cast<void*>(address)));
}

// The whole pages that an allocation ends with.
std::pair<char*, size_t> mapping_of(void* address) {
    size_t bytes = allocations.at(address), usable = round_up(bytes, GUARD);
    return {static_cast<char*>(address) + round_up(bytes, ALIGNMENT) - usable, usable};
}

}  // namespace

void hide_results(bool is_hidden) {
    static bool was_hidden;
    if (std::exchange(was_hidden, is_hidden) == is_hidden) return;
    for (void* address : results) {
        auto [start, bytes] = mapping_of(address);
        mprotect(start, bytes, is_hidden ? PROT_NONE : PROT_READ | PROT_WRITE);
    }
}

bool is_allocated(const void* address, unsigned bytes) {
    auto [start, size] = *allocation_of(address);
    return static_cast<const char*>(address) + bytes <= static_cast<char*>(start) + size;
}

#define SUCCEEDS(name) \
    Status name() { return OK; }
#define GIVES_HANDLE(name) \
    Status name(void** out) { return give<void*>(out, &allocations); }

extern "C" {

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasDestroy_v2)
GIVES_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_HANDLE(cuCtxGetCurrent)
GIVES_HANDLE(cuStreamCreate)
GIVES_HANDLE(cuEventCreate)
GIVES_HANDLE(cublasCreate_v2)

// No kernel has its address, and hiding so much memory is slow.
Status cublasSetWorkspace_v2(void*, void* workspace) { return results.erase(workspace) ? OK : INVALID; }

Status cuGetErrorString(int, const char** out) { return give(out, "the emulator refused a call"); }
Status cuDeviceGetCount(int* out) { return give(out, 1); }
Status cuDeviceGet(int* out, int index) { return give(out, index); }

Status cuDeviceGetAttribute(int* out, int attribute) {
    enum { MULTIPROCESSORS = 16, MAJOR_CAPABILITY = 75 };
    return give(out, attribute == MULTIPROCESSORS ? 4 : attribute == MAJOR_CAPABILITY ? 9 : 0);
}

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    *free = *total = MEMORY;
    for (auto [address, bytes] : allocations) *free -= bytes;
    return OK;
}

// Memory starts as NaN and ends at a guard. Addresses are never used twice, so stale ones fault too.
Status cuMemAlloc_v2(void** out, size_t bytes) {
    size_t usable = round_up(bytes, GUARD);
    char* start =
        static_cast<char*>(mmap(nullptr, usable + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start, usable, PROT_READ | PROT_WRITE);
    *out = memset(start + usable - round_up(bytes, ALIGNMENT), 0xFF, bytes);
    allocations[*out] = bytes;
    results.insert(*out);
    return OK;
}

Status cuMemFree_v2(char* address) {
    auto [start, usable] = mapping_of(address);
    allocations.erase(address);
    results.erase(address);
    mmap(start, usable, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    return OK;
}

Status cuMemHostAlloc(void** out, size_t bytes) { return give(out, memset(malloc(bytes), 0xFF, bytes)); }

Status cuMemFreeHost(void* address) {
    free(address);
    return OK;
}

Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes) {
    assert(!capturing);
    memcpy(to, from, bytes);
    return OK;
}

Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) {
    results.erase(allocation_of(to)->first);
    return cuMemcpyDtoDAsync_v2(to, from, bytes);
}

Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) {
    return cuMemcpyDtoDAsync_v2(to, from, bytes);
}

Status cuStreamBeginCapture_v2() { return give(&capturing, new Graph); }
Status cuStreamEndCapture(void*, Graph** out) { return give(out, std::exchange(capturing, nullptr)); }
Status cuGraphInstantiateWithFlags(Graph** out, Graph* graph) { return give(out, graph); }

Status cuGraphLaunch(Graph* graph) {
    for (auto& work : *graph) work();
    return OK;
}

Status cuGraphDestroy(Graph* graph) {
    delete graph;
    return OK;
}

Status nvrtcVersion(int* major, int* minor) { return give(major, *minor = 0); }

// A program holds its source until it is compiled, and then the path of a library, which passes for a cubin.
Status nvrtcCreateProgram(std::string** out, const char* source) {
    return give(out, new std::string(source));
}
Status nvrtcGetCUBINSize(std::string* program, size_t* out) { return give(out, program->size() + 1); }
Status nvrtcGetProgramLogSize(std::string*, size_t* out) { return give<size_t>(out, 1); }
Status nvrtcGetProgramLog(std::string*, char* out) { return give(out, '\0'); }

Status nvrtcCompileProgram(std::string* program, int count, const char** options) {
    std::string command = COMPILE_KERNELS;
    for (int i = 0; i < count; i++)
        command += strncmp(options[i], "-D", 2) ? "" : std::string(" ") + options[i];
    std::string stem = BUILD_FOLDER "/" + std::to_string(std::hash<std::string>()(command + *program));
    std::ofstream(stem + ".cpp") << *program;
    *program = stem + ".so";
    command += " '" + stem + ".cpp' -o '" + *program + "'";
    return std::filesystem::exists(*program) || system(command.c_str()) == 0 ? OK : COMPILATION_FAILED;
}

Status nvrtcGetCUBIN(std::string* program, char* out) {
    strcpy(out, program->c_str());
    return OK;
}

Status nvrtcDestroyProgram(std::string** program) {
    delete *program;
    return OK;
}

Status cuModuleLoadData(void** out, const char* path) {
    return (*out = dlopen(path, RTLD_NOW)) ? OK : NOT_FOUND;
}

Status cuModuleGetFunction(void** out, void* module, const char* name) {
    return (*out = dlsym(module, (std::string(name) + "_kernel").c_str())) ? OK : NOT_FOUND;
}

Status cuFuncGetAttribute(unsigned* threads, int, const Kernel* kernel) {
    return give(threads, kernel->threads);
}

Status cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* out) { return give(out, 3); }

struct Launch {
    unsigned x, y, z, threads;
};

Status cuLaunchKernelEx(const Launch* config, const Kernel* kernel, void** arguments) {
    Launch launch = *config;
    if (launch.x == 0 || launch.y == 0 || launch.y > 65535 || launch.threads > kernel->threads)
        return INVALID;
    return enqueue([launch, thread = kernel->bind(arguments)] {
        run_grid({launch.x, launch.y}, launch.threads, thread);
    });
}

// Only c = alpha × transpose(a) · b + beta × c, from F16 to floats.
Status cublasGemmEx(void*, int transpose_a, int transpose_b, int m, int n, int k, const float* alpha,
                    const uint16_t* a, int a_type, int a_stride, const uint16_t* b, int b_type, int b_stride,
                    const float* beta, float* c, int c_type, int c_stride) {
    enum { F32 = 0, F16 = 2 };
    assert(transpose_a && !transpose_b && a_type == F16 && b_type == F16 && c_type == F32);
    return enqueue([=, alpha = *alpha, beta = *beta] {
        for (size_t column = 0; column < size_t(n); column++) {
            for (size_t row = 0; row < size_t(m); row++) {
                float sum = 0, &out = c[column * c_stride + row];
                for (int i = 0; i < k; i++)
                    sum += from_f16(a[row * a_stride + i]) * from_f16(b[column * b_stride + i]);
                out = alpha * sum + (beta == 0 ? 0 : beta * out);
            }
        }
    });
}
}
