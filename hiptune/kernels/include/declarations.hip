// The names that a kernel's generated constants may use. Every source starts with this file.

struct Half { unsigned short bits; };
struct BFloat16 { unsigned short bits; };

template <class... Items> struct List {};

// Defined in view.hip.
template <long long EXTENT, long long STRIDE, int STEP_D = 0, int STEP_H = 0, int STEP_W = 0> struct Digit;
template <class... Digits> struct Axis;
template <long long ORIGIN, int START_D = 0, int START_H = 0, int START_W = 0, int D = 0, int H = 0, int W = 0>
struct Frame;
template <class Batch, class Rows, class Columns, class Frame, bool ALONG_COLUMNS, int VECTOR> struct View;

// Defined in product.hip and copy.hip.
template <class A, class B, class C, class Bias, int SPLITS, long long PARTIALS> struct Product;
template <class From, class To> struct Copy;

enum Activation { NONE, RELU, RELU6, SILU, GELU, GELU_TANH };
