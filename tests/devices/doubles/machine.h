// A pretend GPU behind the test doubles of libcuda and libamdhip64.
//
// It runs the CPU backend's binaries through that backend's runtime, which the test has loaded. It accepts a
// GPU's code object too, as kernels that do nothing. Work waits in a queue until something synchronises, so
// a missing wait gives a wrong answer. Its clock advances 1 µs for each block, and 1 ms for each submission
// of a graph to an idle stream, or of one that was not uploaded.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

using Word = unsigned long long;
using Step = std::function<void()>;

// Both vendors use these numbers.
enum Status { OK = 0, INVALID = 1, NO_MEMORY = 2, BAD_DEVICE = 101, BAD_IMAGE = 200, BAD_CONTEXT = 201,
              NOT_FOUND = 500, NOT_READY = 600, NOT_WHILE_CAPTURING = 900 };

struct Graph { std::vector<Step> steps; bool uploaded = false; };
struct Stream { Graph* capture = nullptr; };
struct Event { double us = -1; };
struct Module { void* library; };
struct Function { void* code; int args, shared_limit; bool sweeps = false, bounded = false; };
struct Grid {  // as in runtime.cpp
  void* kernel;
  Word args[32];
  unsigned blocks[3], threads[3];
  int shared_bytes, warp_size, reverse, fixed_shared;
  double floats[8];
  Word next_block;
};

static std::vector<Step> queue;
static std::mutex queue_lock;
static double clock_us;
static Stream default_stream;
Word pretend_swept_bytes;  // what kernels named `sweep` were told to read

static bool device_is_current();
#define NEEDS_DEVICE if (!device_is_current()) return BAD_CONTEXT

static int submit(Stream* stream, Step step) {
  NEEDS_DEVICE;
  std::lock_guard guard(queue_lock);
  if (!stream) stream = &default_stream;
  (stream->capture ? stream->capture->steps : queue).push_back(step);
  return OK;
}

static int drain(Stream* stream = nullptr) {
  NEEDS_DEVICE;
  if (stream && stream->capture) return NOT_WHILE_CAPTURING;
  std::lock_guard guard(queue_lock);
  for (Step& step : queue) step();
  queue.clear();
  return OK;
}

template <class T>
static int create(T** handle, T value = {}) {
  NEEDS_DEVICE;
  *handle = new T(value);
  return OK;
}

static int allocate(void** address, size_t size) {
  NEEDS_DEVICE;
  if (!size) return INVALID;
  return size >> 36 || posix_memalign(address, 256, size) ? NO_MEMORY : OK;
}

static int load(Module** module, const Elf64_Ehdr* elf) {
  if (memcmp(elf, ELFMAG, SELFMAG)) return BAD_IMAGE;
  if (elf->e_machine == EM_CUDA || elf->e_machine == EM_AMDGPU) return create(module, {nullptr});
  const int file = memfd_create("module", 0);  // left open, so that each library has its own name
  if (write(file, elf, elf->e_shoff + elf->e_shnum * elf->e_shentsize) < 0) return BAD_IMAGE;
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return library ? create(module, {library}) : BAD_IMAGE;
}

// A real driver reads the number of arguments from metadata. Here a constant named `KERNEL_args` gives it.
static int find(Function** function, Module* module, const char* name, int shared_limit) {
  if (!module->library) return create(function, {nullptr, 0, shared_limit, !strcmp(name, "sweep")});
  void* code = dlsym(module->library, name);
  auto args = static_cast<int*>(dlsym(module->library, (std::string(name) + "_args").c_str()));
  return code ? create(function, {code, *args, shared_limit, false, !strcmp(name, "bounded")}) : NOT_FOUND;
}

// Both vendors use these numbers. The kernel named `bounded` has the limits that contract.hip gives it.
static int function_attribute(int* value, int which, Function* function) {
  constexpr int MAX_THREADS = 0, STATIC_SHARED_BYTES = 1, DYNAMIC_SHARED_LIMIT = 8;
  if (which == MAX_THREADS) return *value = function->bounded ? 64 : 1024, OK;
  if (which == STATIC_SHARED_BYTES) return *value = function->bounded ? 256 : 0, OK;
  return *value = function->shared_limit, which == DYNAMIC_SHARED_LIMIT ? OK : INVALID;
}

// A real driver knows each variable's size. Here all have 8 bytes.
static int find_variable(void** address, size_t* size, Module* module, const char* name) {
  NEEDS_DEVICE;
  *size = 8;
  return (*address = dlsym(module->library, name)) ? OK : NOT_FOUND;
}

static int launch(Function* function, Grid grid, Stream* stream, Word** args, void* extra) {
  if (extra || grid.shared_bytes > function->shared_limit) return INVALID;
  if (function->sweeps) return submit(stream, [bytes = *args[1]] { pretend_swept_bytes += bytes, clock_us += 1000; });
  if (!function->code) return submit(stream, [] {});
  usleep(100);  // gives another thread the chance to overwrite the arguments
  for (int arg = 0; arg < function->args; ++arg) grid.args[arg] = *args[arg];
  grid.kernel = function->code;
  grid.warp_size = 32;
  return submit(stream, [grid] {
    static auto run = (const char* (*)(Grid*, void*, char*))dlsym(RTLD_DEFAULT, "hiptune_run");
    static void* core = malloc(((Word (*)())dlsym(RTLD_DEFAULT, "hiptune_core_bytes"))() + 64);
    alignas(1024) static char shared[256 * 1024];
    Grid fresh = grid;
    if (run(&fresh, (void*)(((Word)core + 63) & ~Word{63}), shared + sizeof shared)) abort();
    clock_us += grid.blocks[0] * grid.blocks[1] * grid.blocks[2];
  });
}

static int record(Event* event, Stream* stream) {
  const bool idle = queue.empty();
  event->us = -1;
  return submit(stream, [=] { event->us = clock_us, clock_us += idle ? 1000 : 0; });
}

static int replay(Graph* graph, Stream* stream) {
  return submit(stream, [copy = *graph] {
    if (!copy.uploaded) clock_us += 1000;
    for (const Step& step : copy.steps) step();
  });
}

static int elapsed(float* ms, Event* start, Event* stop) {
  *ms = (stop->us - start->us) / 1000;
  return start->us < 0 || stop->us < 0 ? NOT_READY : OK;
}

static int copy(void* to, const void* from, size_t size, Stream* stream) {
  return submit(stream, [=] { memcpy(to, from, size); });
}

static int end_capture(Stream* stream, Graph** graph) {
  *graph = stream->capture;
  stream->capture = nullptr;
  return *graph ? OK : INVALID;
}
