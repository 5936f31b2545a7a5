// HIP's arithmetic on float4 and its kin, for NVIDIA and the CPU. These are templates, so a source's own operators win.

namespace hiptune {

template <class V> constexpr bool IS_VECTOR = false;
#define HIPTUNE_VECTORS(name)                           \
  template <> constexpr bool IS_VECTOR<name##1> = true; \
  template <> constexpr bool IS_VECTOR<name##2> = true; \
  template <> constexpr bool IS_VECTOR<name##3> = true; \
  template <> constexpr bool IS_VECTOR<name##4> = true;
HIPTUNE_VECTORS(char) HIPTUNE_VECTORS(short) HIPTUNE_VECTORS(int) HIPTUNE_VECTORS(long) HIPTUNE_VECTORS(longlong)
HIPTUNE_VECTORS(uchar) HIPTUNE_VECTORS(ushort) HIPTUNE_VECTORS(uint) HIPTUNE_VECTORS(ulong) HIPTUNE_VECTORS(ulonglong)
HIPTUNE_VECTORS(float) HIPTUNE_VECTORS(double)

template <class V, class Result = V> using IfVector = std::enable_if_t<IS_VECTOR<V>, Result>;
template <class V> using Element = decltype(V::x);
template <class V> constexpr int LENGTH = sizeof(V) / sizeof(Element<V>);

// The vector whose elements are `operation` of those of `a` and `b`.
template <class V, class Operation> __forceinline__ V each(V a, V b, Operation operation) {
  a.x = operation(a.x, b.x);
  if constexpr (LENGTH<V> > 1) a.y = operation(a.y, b.y);
  if constexpr (LENGTH<V> > 2) a.z = operation(a.z, b.z);
  if constexpr (LENGTH<V> > 3) a.w = operation(a.w, b.w);
  return a;
}

template <class V> __forceinline__ V repeated(Element<V> value) {
  return each(V{}, V{}, [=](auto, auto) { return value; });
}

}  // namespace hiptune

#define HIPTUNE_OPERATOR(op)                                                                               \
  template <class V> __forceinline__ hiptune::IfVector<V> operator op(V a, V b) {                          \
    return hiptune::each(a, b, [](auto left, auto right) { return left op right; });                       \
  }                                                                                                        \
  template <class V> __forceinline__ hiptune::IfVector<V> operator op(V a, hiptune::Element<V> b) {        \
    return a op hiptune::repeated<V>(b);                                                                   \
  }                                                                                                        \
  template <class V> __forceinline__ hiptune::IfVector<V> operator op(hiptune::Element<V> a, V b) {        \
    return hiptune::repeated<V>(a) op b;                                                                   \
  }                                                                                                        \
  template <class V, class Other> __forceinline__ hiptune::IfVector<V, V&> operator op##=(V& a, Other b) { \
    return a = a op b;                                                                                     \
  }
HIPTUNE_OPERATOR(+) HIPTUNE_OPERATOR(-) HIPTUNE_OPERATOR(*) HIPTUNE_OPERATOR(/) HIPTUNE_OPERATOR(%)
HIPTUNE_OPERATOR(&) HIPTUNE_OPERATOR(|) HIPTUNE_OPERATOR(^) HIPTUNE_OPERATOR(<<) HIPTUNE_OPERATOR(>>)

template <class V> __forceinline__ hiptune::IfVector<V> operator-(V a) {
  return hiptune::each(a, a, [](auto value, auto) { return -value; });
}
template <class V> __forceinline__ hiptune::IfVector<V, bool> operator==(V a, V b) {
  bool equal = true;
  hiptune::each(a, b, [&](auto left, auto right) { return equal &= left == right, left; });
  return equal;
}
template <class V> __forceinline__ hiptune::IfVector<V, bool> operator!=(V a, V b) { return !(a == b); }
