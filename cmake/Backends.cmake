# Checks that this compiler can link LibTorch, and finds the headers of c10d's back ends. Sets
# VITPAR_GLOO_INCLUDE_DIR, and with NCCL also VITPAR_NCCL_INCLUDE_DIR and VITPAR_WITH_NCCL.

if(NOT VITPAR_LINKED_TORCH STREQUAL VITPAR_TORCH_ROOT)
  # A std::string crosses the boundary, so a LibTorch with the other libstdc++ ABI fails here.
  try_compile(VITPAR_TORCH_LINKS
    SOURCE_FROM_CONTENT abi.cpp [[
      #include <c10/core/Device.h>
      int main() { return c10::Device(std::string("cpu")).str().empty(); }
    ]]
    LINK_LIBRARIES vitpar::torch CXX_STANDARD 20 OUTPUT_VARIABLE output NO_CACHE)
  if(NOT VITPAR_TORCH_LINKS)
    message(FATAL_ERROR "${CMAKE_CXX_COMPILER} cannot link LibTorch in "
      "${VITPAR_TORCH_ROOT}. Both must use the same C++ ABI (_GLIBCXX_USE_CXX11_ABI), and the "
      "compiler's libstdc++ must be no older than LibTorch's.\n${output}")
  endif()
  set(VITPAR_LINKED_TORCH "${VITPAR_TORCH_ROOT}" CACHE INTERNAL "The LibTorch that was probed")
endif()

if(NOT USE_C10D_GLOO IN_LIST VITPAR_TORCH_BACKENDS)
  message(FATAL_ERROR "LibTorch in ${VITPAR_TORCH_ROOT} was built without Gloo, which vitpar "
    "needs (USE_DISTRIBUTED=1 USE_GLOO=1)")
endif()
if(EXISTS "${VITPAR_TORCH_ROOT}/include/gloo/rendezvous/store.h")
  set(VITPAR_GLOO_INCLUDE_DIR "${VITPAR_TORCH_ROOT}/include")
else()
  set(VITPAR_GLOO_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/lib/dist/gloo_stubs")
endif()

if(VITPAR_TORCH_CUDA)
  target_compile_definitions(vitpar_options INTERFACE VITPAR_WITH_CUDA)
endif()
set(VITPAR_WITH_NCCL OFF)
if(VITPAR_TORCH_CUDA AND USE_C10D_NCCL IN_LIST VITPAR_TORCH_BACKENDS)
  find_path(VITPAR_NCCL_INCLUDE_DIR nccl.h PATH_SUFFIXES include
    HINTS "${VITPAR_TORCH_ROOT}" "${VITPAR_TORCH_ROOT}/../nvidia/nccl" ENV NCCL_ROOT ENV NCCL_HOME
      ENV CUDA_HOME)
  if(VITPAR_NCCL_INCLUDE_DIR)
    set(VITPAR_WITH_NCCL ON)
    target_compile_definitions(vitpar_options INTERFACE VITPAR_WITH_NCCL)
  else()
    message(STATUS "vitpar: nccl.h was not found; set NCCL_ROOT to build the NCCL back end")
  endif()
endif()
if(VITPAR_CUDA AND NOT VITPAR_CUDA STREQUAL "AUTO" AND NOT VITPAR_WITH_NCCL)
  message(FATAL_ERROR "VITPAR_CUDA is on, but the NCCL back end cannot be built")
endif()

message(STATUS "vitpar: LibTorch ${VITPAR_TORCH_VERSION} in ${VITPAR_TORCH_ROOT} "
  "(CUDA ${VITPAR_TORCH_CUDA}, NCCL ${VITPAR_WITH_NCCL})")
