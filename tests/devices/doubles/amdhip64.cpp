// A test double of libamdhip64, with a Radeon and an MI300X. Only the second takes work, so that a call which
// forgets to select its device fails.

#include "machine.h"

static thread_local int current_device;
static bool device_is_current() { return current_device == 1; }

extern "C" {

int hipRuntimeGetVersion(int* version) { return *version = 60300000, OK; }
int hipGetLastError() { return OK; }

int hipGetDeviceCount(int* count) { return *count = 2, OK; }
int hipGetDevice(int* device) { return *device = current_device, OK; }
int hipSetDevice(int device) { return current_device = device, OK; }
int hipDeviceSynchronize() { return drain(); }
int hipDeviceGetPCIBusId(char* text, int size, int device) {
  return snprintf(text, size, "FFFF:0%d:00.0", device), OK;
}
int hipGetDevicePropertiesR0600(char* properties, int device) {
  if (device != 0 && device != 1) return BAD_DEVICE;
  auto put = [=](int offset, auto value) { memcpy(properties + offset, &value, sizeof value); };
  memset(properties, 0, 1472);
  strcpy(properties, device ? "AMD Instinct MI300X" : "");
  put(288, size_t{16} << 30);    // totalGlobalMem
  put(296, size_t{65536});       // sharedMemPerBlock
  put(308, device ? 64 : 32);    // warpSize
  put(320, 1024);                // maxThreadsPerBlock
  put(388, device ? 304 : 6);    // multiProcessorCount
  strcpy(properties + 1160, device ? "gfx942:sramecc+:xnack-" : "gfx1103");
  return OK;
}

int hipMalloc(void** address, size_t size) { return allocate(address, size); }
int hipFree(void* address) { NEEDS_DEVICE; return free(address), OK; }
int hipMemsetAsync(void* to, int byte, size_t size, Stream* stream) {
  return submit(stream, [=] { memset(to, byte, size); });
}
int hipMemcpyHtoDAsync(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream); }
int hipMemcpyDtoDAsync(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream); }
int hipMemcpyDtoHAsync(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream); }
int hipMemcpyAsync(void* to, void* from, size_t size, int, Stream* stream) { return copy(to, from, size, stream); }

int hipModuleLoadData(Module** module, const Elf64_Ehdr* image) { return load(module, image); }
int hipModuleUnload(Module* module) { return module->library && dlclose(module->library) ? INVALID : OK; }
int hipModuleGetFunction(Function** function, Module* module, const char* name) {
  return find(function, module, name, 65536);
}
int hipFuncGetAttribute(int* value, int which, Function* function) { return function_attribute(value, which, function); }
int hipModuleGetGlobal(void** address, size_t* size, Module* module, const char* name) {
  return find_variable(address, size, module, name);
}
int hipModuleLaunchKernel(Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, int shared_bytes, Stream* stream, Word** args, void* extra) {
  return launch(function, {nullptr, {}, {gx, gy, gz}, {bx, by, bz}, shared_bytes}, stream, args, extra);
}

int hipStreamCreateWithFlags(Stream** stream, unsigned) { return create(stream); }
int hipStreamSynchronize(Stream* stream) { return drain(stream); }
int hipStreamBeginCapture(Stream* stream, int) { return create(&stream->capture); }
int hipStreamEndCapture(Stream* stream, Graph** graph) { return end_capture(stream, graph); }
int hipStreamGetCaptureInfo_v2(Stream* stream, int* status, Word*, Graph** graph, Step*** nodes, size_t* count) {
  static Step* last;
  *status = 1, *graph = stream->capture, *nodes = &last, *count = !stream->capture->steps.empty();
  return last = *count ? &stream->capture->steps.back() : nullptr, OK;
}
int hipThreadExchangeStreamCaptureMode(int*) { return OK; }

int hipGraphInstantiateWithFlags(Graph** instance, Graph* graph, Word) { return create(instance, *graph); }
int hipGraphUpload(Graph* instance, Stream*) { return instance->uploaded = true, OK; }
// As in ROCm 6.3, the stream then waits for a callback on the host.
int hipGraphLaunch(Graph* instance, Stream* stream) {
  const int status = replay(instance, stream);
  return status ? status : submit(stream, [] { clock_us += 1000; });
}
int hipGraphAddEventRecordNode(Step** node, Graph* graph, Step** after, size_t count, Event* event) {
  if (count != !graph->steps.empty() || (count && *after != &graph->steps.back())) return INVALID;
  return *node = &graph->steps.emplace_back([=] { event->us = clock_us; }), OK;
}
int hipGraphDestroy(Graph* graph) { return delete graph, OK; }
int hipGraphExecDestroy(Graph* instance) { return delete instance, OK; }

int hipEventCreateWithFlags(Event** event, unsigned) { return create(event); }
int hipEventRecord(Event* event, Stream* stream) { return record(event, stream); }
int hipEventSynchronize(Event*) { return drain(); }
int hipEventElapsedTime(float* ms, Event* start, Event* stop) { return elapsed(ms, start, stop); }
}
