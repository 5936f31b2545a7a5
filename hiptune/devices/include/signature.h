// Leaves the kind and size of each of a kernel's parameters in the binary, where `entry.py` reads them.

namespace hiptune {

struct Parameter {
  char kind;  // pointer, float, integer or struct, by its first letter
  unsigned char bytes;
};

template <class T> constexpr char KIND = __is_class(T) || __is_union(T) ? 's' : 'i';
template <class T> constexpr char KIND<T*> = 'p';
template <> constexpr char KIND<float> = 'f';
template <> constexpr char KIND<double> = 'f';
#ifndef __CUDACC_RTC__
template <> constexpr char KIND<_Float16> = 'f';
#endif

template <int COUNT> struct Signature {
  char mark[20];
  Parameter parameters[COUNT + 1];  // ends with zeros
};

template <class Function> struct Kernel;
template <class... T> struct Kernel<void (*)(T...)> {
  static constexpr Signature<sizeof...(T)> signature() {
    return {"hiptune parameters:", {{KIND<T>, sizeof(T) < 255 ? sizeof(T) : 255}...}};
  }
};
template <class... T> struct Kernel<void (*)(T...) noexcept> : Kernel<void (*)(T...)> {};

}  // namespace hiptune

#define HIPTUNE_SIGNATURE(...) \
  __device__ __attribute__((used)) auto hiptune_signature = hiptune::Kernel<decltype(&__VA_ARGS__)>::signature();
