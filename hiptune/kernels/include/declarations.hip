// The names that a kernel's generated constants may use. Every source starts with this file.

struct Half { unsigned short bits; };
struct BFloat16 { unsigned short bits; };
enum class Fp8E4M3 : unsigned char {};
enum class Fp8E5M2 : unsigned char {};
enum class Fp8E4M3Fnuz : unsigned char {};
enum class Fp8E5M2Fnuz : unsigned char {};
enum class Int4x2 : unsigned char {};  // two values, the first in the low half
enum class Fp4x2 : unsigned char {};
enum class E8M0 : unsigned char {};

template <class... Items> struct List {};

// Defined in tiles/.
template <long long EXTENT, long long STRIDE, int STEP_D = 0, int STEP_H = 0, int STEP_W = 0> struct Digit;
template <class... Digits> struct Axis;
template <long long MOST, long long STRIDE, bool GATHERS> struct RunTimeRows;
template <long long ORIGIN, int START_D = 0, int START_H = 0, int START_W = 0, int D = 0, int H = 0, int W = 0>
struct Frame;
template <class Element, class Batch, class Rows, class Columns, class Frame, bool ALONG_COLUMNS, int VECTOR>
struct View;
template <class A, class B, class C, class Bias, int SPLITS, long long PARTIALS> struct Product;
template <class Values, class Scales> struct Scaled;
template <class Values, class Scales, class Zero, int GROUP> struct Quantized;
template <class From, class To> struct Copy;
template <long long EXTENT, int SLOT, int STEP, int START> struct Coordinate;
template <class Element, int RANK, bool IM2COL, int HEIGHT, int WIDTH, class Batch, class Lines, class Across>
struct Boxes;

// Defined in arch/.
template <class In, class InB = In> struct Mma;
template <class In, int SIDE, int K, class InB = In> struct Mfma;
template <class In> struct Wmma11;
template <class In, class InB = In> struct Wmma12;

// Explained in loops/mma_schedules.hip.
enum class Schedule { READ_AHEAD, PHASES, INTERLEAVED };

// Defined in tiles/copy.hip and loops/.
template <class Copied, bool OF_SECOND, int ROWS, int COLUMNS, int THREADS> struct Repack;
template <class P, class BoxesA, class BoxesB, class BoxesC> struct WgmmaLoop;
template <class P, class BoxesA, class BoxesB, class BoxesC> struct ConvertingLoop;
