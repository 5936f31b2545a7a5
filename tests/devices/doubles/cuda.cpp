// A test double of libcuda, with one H100.

#include "machine.h"

static int primary_context;
static thread_local std::vector<void*> contexts;
static bool device_is_current() { return !contexts.empty() && contexts.back() == &primary_context; }

struct LaunchAttribute { int id; alignas(8) unsigned cluster[3]; };
struct LaunchConfig {
  unsigned blocks[3], threads[3];
  int shared_bytes;
  Stream* stream;
  LaunchAttribute* attributes;
  unsigned count;
};
constexpr int DYNAMIC_SHARED_LIMIT = 8, CLUSTER_DIMENSION = 4, EARLY_START = 6;

extern "C" {

int cuGetProcAddress_v2(const char* name, void** function, int, Word, void*) {
  return (*function = dlsym(RTLD_DEFAULT, name)) ? OK : NOT_FOUND;
}
int cuInit(unsigned) { return OK; }
int cuGetErrorString(int, const char** text) { return *text = "a pretend error", OK; }

int cuDeviceGetCount(int* count) { return *count = 1, OK; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal ? BAD_DEVICE : OK; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "NVIDIA H100 PCIe"), OK; }
int cuDeviceGetUuid(char* uuid, int) { return memset(uuid, 0xAB, 16), OK; }
int cuDeviceTotalMem(size_t* bytes, int) { return *bytes = 80ull << 30, OK; }
int cuDeviceGetAttribute(int* value, int which, int) {
  const int known[][2] = {{13, 1755000}, {16, 114}, {36, 1593000}, {37, 5120},  {38, 50 << 20}, {39, 2048},
                          {75, 9},       {76, 0},   {81, 233472},  {82, 65536}, {97, 232448}};
  for (auto [attribute, answer] : known) {
    if (attribute == which) return *value = answer, OK;
  }
  return INVALID;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &primary_context, OK; }
int cuCtxGetCurrent(void** context) { return *context = contexts.empty() ? nullptr : contexts.back(), OK; }
int cuCtxPushCurrent(void* context) { return contexts.push_back(context), OK; }
int cuCtxPopCurrent(void** context) { return *context = contexts.back(), contexts.pop_back(), OK; }
int cuCtxSynchronize() { return drain(); }
int cuCtxSetLimit(int, size_t) { return drain(); }

int cuMemAlloc(void** address, size_t size) { return allocate(address, size); }
int cuMemFree(void* address) { NEEDS_DEVICE; return free(address), OK; }
int cuMemsetD8Async(void* to, unsigned char byte, size_t size, Stream* stream) {
  return submit(stream, [=] { memset(to, byte, size); });
}
int cuMemcpyHtoDAsync(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream); }
int cuMemcpyDtoDAsync(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream); }
int cuMemcpyDtoHAsync(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream); }

int cuModuleLoadData(Module** module, const Elf64_Ehdr* image) { return load(module, image); }
int cuModuleUnload(Module* module) { return module->library && dlclose(module->library) ? INVALID : OK; }
int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return find(function, module, name, 48 * 1024);
}
int cuModuleGetGlobal(void** address, size_t* size, Module* module, const char* name) {
  return find_variable(address, size, module, name);
}
int cuFuncGetAttribute(int* value, int which, Function* function) { return function_attribute(value, which, function); }
int cuFuncSetAttribute(Function* function, int which, int value) {
  return function->shared_limit = value, which == DYNAMIC_SHARED_LIMIT ? OK : INVALID;
}
int cuLaunchKernel(Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, int shared_bytes, Stream* stream, Word** args, void* extra) {
  return launch(function, {nullptr, {}, {gx, gy, gz}, {bx, by, bz}, shared_bytes}, stream, args, extra);
}
// Takes only the attributes that the tests use.
int cuLaunchKernelEx(const LaunchConfig* config, Function* function, Word** args, void* extra) {
  const unsigned cluster[] = {2, 1, 1}, *g = config->blocks, *b = config->threads;
  const LaunchAttribute& only = *config->attributes;
  const bool pair = only.id == CLUSTER_DIMENSION && !memcmp(only.cluster, cluster, sizeof cluster);
  if (config->count != 1 || !(pair || (only.id == EARLY_START && only.cluster[0] == 1))) return INVALID;
  return cuLaunchKernel(function, g[0], g[1], g[2], b[0], b[1], b[2], config->shared_bytes, config->stream, args,
                        extra);
}

// A map's first word is its tensor's address plus the bytes of a box, with its second extent from bit 48 on.
// These take only the tests' type and swizzle.
static int encode(Word* map, int type, Word address, Word* extents, int swizzle, unsigned elements) {
  NEEDS_DEVICE;
  constexpr int FLOAT16 = 6, SWIZZLE_128B = 3;
  if (Word(map) % 64 || address % 16 || type != FLOAT16 || swizzle != SWIZZLE_128B) return INVALID;
  return *map = address + 2 * elements + (extents[1] << 48), OK;
}
int cuTensorMapEncodeTiled(Word* map, int type, unsigned, Word address, Word* extents, Word*, unsigned* box, unsigned*,
                           int, int swizzle) {
  return encode(map, type, address, extents, swizzle, box[0] * box[1]);
}
int cuTensorMapEncodeIm2col(Word* map, int type, unsigned, Word address, Word* extents, Word*, int*, int*,
                            unsigned channels, unsigned pixels, unsigned*, int, int swizzle) {
  return encode(map, type, address, extents, swizzle, channels * pixels);
}

int cuStreamCreate(Stream** stream, unsigned) { return create(stream); }
int cuStreamSynchronize(Stream* stream) { return drain(stream); }
int cuStreamBeginCapture(Stream* stream, int) { return create(&stream->capture); }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return end_capture(stream, graph); }

int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, Word) { return create(instance, *graph); }
int cuGraphUpload(Graph* instance, Stream*) { return instance->uploaded = true, OK; }
int cuGraphLaunch(Graph* instance, Stream* stream) { return replay(instance, stream); }
int cuGraphDestroy(Graph* graph) { return delete graph, OK; }
int cuGraphExecDestroy(Graph* instance) { return delete instance, OK; }

int cuEventCreate(Event** event, unsigned) { return create(event); }
int cuEventRecord(Event* event, Stream* stream) { return record(event, stream); }
int cuEventSynchronize(Event*) { return drain(); }
int cuEventElapsedTime(float* ms, Event* start, Event* stop) { return elapsed(ms, start, stop); }
}
