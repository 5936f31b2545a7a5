// A host with no Python: `host CASE WAY...` launches one of the exported headers in each of these ways.
//
// Its arguments come from the files 0, 1 and so on, the workspace last. The result goes to a file named after the way.
// The test writes `cases.h`, which includes the headers and defines API, DEVICE and CASES.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cases.h"

#define CHECK(call) check(call, #call)

API(Error_t) load_in_another_unit(const std::string& name);

static void check(int error, const char* call) {
  if (!error) return;
  fprintf(stderr, "%s gave %d\n", call, error);
  exit(1);
}

template <class Launch, size_t... index>
static void run(Launch launch, std::index_sequence<index...>, const std::string& name, char** ways) {
  constexpr size_t count = sizeof...(index), out = count - 2;
  API(Stream_t) stream;
  CHECK(API(StreamCreateWithFlags)(&stream, API(StreamNonBlocking)));
  std::string contents[count];
  void* pointers[count] = {};
  for (size_t i = 0; i < count; ++i) {
    std::ifstream file(std::to_string(i), std::ios::binary);
    contents[i].assign(std::istreambuf_iterator<char>(file), {});
    if (contents[i].size()) CHECK(API(Malloc)(&pointers[i], contents[i].size()));
  }
  for (; *ways; ++ways) {
    const std::string way = *ways;
    for (size_t i = 0; i < count; ++i) {
      if (!pointers[i]) continue;
      CHECK(API(MemcpyAsync)(pointers[i], contents[i].data(), contents[i].size(), API(MemcpyHostToDevice), stream));
    }
    if (way == "direct") {
      CHECK(launch(stream, pointers[index]...));
    } else if (way == "thread") {
      std::thread([&] {
        if (DEVICE) CHECK(API(SetDevice)(DEVICE));
        CHECK(load_in_another_unit(name));
        CHECK(launch(stream, pointers[index]...));
      }).join();
    } else if (way == "graph") {
      API(Graph_t) graph = nullptr;
      API(GraphExec_t) instance = nullptr;
      CHECK(API(StreamBeginCapture)(stream, API(StreamCaptureModeGlobal)));
      CHECK(launch(stream, pointers[index]...));
      CHECK(API(StreamEndCapture)(stream, &graph));
      CHECK(API(GraphInstantiateWithFlags)(&instance, graph, 0));
      CHECK(API(GraphLaunch)(instance, stream));
    } else if (way == "bad_pointers") {
      for (size_t bad = 0; bad < count && pointers[bad]; ++bad) {
        void* const misaligned = static_cast<char*>(pointers[bad]) + atoi(getenv("HALF_ALIGNMENT"));
        for (void* wrong : {misaligned, static_cast<void*>(nullptr)})
          CHECK(launch(stream, (index == bad ? wrong : pointers[index])...) != API(ErrorInvalidValue));
      }
    } else if (way == "refused") {
      CHECK(launch(stream, pointers[index]...) != API(ErrorInvalidValue));
    } else {  // "idle_device": the HIP double's first device refuses to load anything
      CHECK(API(SetDevice)(0));
      CHECK(load_in_another_unit(name) == API(Success));
      CHECK(API(SetDevice)(DEVICE));
    }
    std::string result(contents[out].size(), 0);
    CHECK(API(MemcpyAsync)(result.data(), pointers[out], result.size(), API(MemcpyDeviceToHost), stream));
    CHECK(API(StreamSynchronize)(stream));
    std::ofstream(way, std::ios::binary) << result;
  }
}

template <class... Pointers>
static std::index_sequence_for<Pointers...> indices(API(Error_t) (*)(API(Stream_t), Pointers...)) {
  return {};
}

template <class... Pointers>
static std::index_sequence_for<Pointers...> indices(API(Error_t) (*)(API(Stream_t), std::int64_t, Pointers...)) {
  return {};
}

// A range gets its count of tokens from the variable M.
template <class Launch>
static Launch counted(Launch launch) { return launch; }
template <class... Pointers>
static auto counted(API(Error_t) (*launch)(API(Stream_t), std::int64_t, Pointers...)) {
  return [=](API(Stream_t) stream, Pointers... pointers) { return launch(stream, atoll(getenv("M")), pointers...); };
}

// Stands in for launch(): binds weights in the end of the workspace, and then launches without them.
#define BOUND(space) \
  +[](API(Stream_t) stream, const void* x, const void* w, void* out, void* workspace) { \
    void* packed = space::d_packed_bytes ? static_cast<char*>(workspace) + space::d_bound_workspace_bytes : nullptr; \
    if (auto error = space::bind(stream, w, packed)) return error; \
    return counted(space::launch_bound)(stream, packed, x, packed ? nullptr : w, out, workspace); \
  }

int main(int, char** argv) {
  const std::string name = argv[1];
  CHECK(API(SetDevice)(DEVICE));
#define CASE(space) \
  if (name == #space) return run(counted(space::launch), indices(space::launch), name, argv + 2), 0;
#define BOUND_CASE(space) \
  if (name == #space && getenv("BOUND")) return run(BOUND(space), indices(space::launch), name, argv + 2), 0;
  BOUND_CASES
  CASES
  return 2;
}
