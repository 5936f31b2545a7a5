// NVIDIA's own half precision. hipRTC has it built in.

#include <cuda_fp16.h>
