#pragma once

// A caching allocator for large CPU tensors.

namespace vitpar::train {

// Gives the CPU's large tensors a heap of their own for the rest of the process. It keeps what is
// freed, so that a steady step faults no page in, and asks for huge pages. malloc can be told to
// keep memory too, but small objects then settle between the tensors and leave a fifth of it
// unusable.
void install_tensor_heap();

}  // namespace vitpar::train
