# A simulator for ROCm that runs HIP source on the host: ROCM_PATH=build/tests/rocm selects it,
# and CUDA_PATH=build/tests/cuda selects the same as NVIDIA's driver and NVRTC.
# It is for tests alone, and is never installed.
find_program(SIMULATOR_CLANG NAMES clang++-22 clang++-21 clang++-20 clang++-19 clang++-18 clang++-17)
if(NOT SIMULATOR_CLANG)
  list(APPEND missing_packages clang-19)
  stop_if_packages_are_missing()
endif()

set(runtime_sources counters.c faults.c runtime.c stream.c waves.c)
set(compiler_sources compiler.c faults.c rewrite.c)
add_library(amdhip64 SHARED ${runtime_sources})
add_library(cuda SHARED ${runtime_sources} cuda.c)
add_library(hiprtc SHARED ${compiler_sources})
add_library(nvrtc SHARED ${compiler_sources})
foreach(library amdhip64 cuda hiprtc nvrtc)
  target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS})
  target_compile_definitions(${library} PRIVATE CLANG="${SIMULATOR_CLANG}"
                             DEVICE_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/device.hpp")
endforeach()
target_compile_definitions(hiprtc PRIVATE TARGET_FLAG="--offload-arch=")
target_compile_definitions(nvrtc PRIVATE TARGET_FLAG="--gpu-architecture=")

# Exports functions under NVIDIA's names too. Each entry is NAME, or NVIDIA_NAME=HIP_NAME.
function(add_aliases library new_prefix old_prefix)
  foreach(entry ${ARGN})
    string(REPLACE "=" ";" names ${entry})
    list(GET names 0 new)
    list(GET names -1 old)
    target_link_options(${library} PRIVATE "LINKER:--defsym=${new_prefix}${new}=${old_prefix}${old}")
  endforeach()
endfunction()
add_aliases(nvrtc nvrtc hiprtc CreateProgram CompileProgram GetProgramLogSize GetProgramLog
            GetCUBINSize=GetCodeSize GetCUBIN=GetCode)
add_aliases(cuda cu hip Init DeviceGetCount=GetDeviceCount DeviceGet DeviceGetName DeviceGetPCIBusId
            DeviceTotalMem_v2=DeviceTotalMem MemAlloc_v2=Malloc MemFree_v2=Free
            MemcpyHtoDAsync_v2=MemcpyHtoDAsync MemcpyDtoHAsync_v2=MemcpyDtoHAsync
            StreamCreate=StreamCreateWithFlags StreamSynchronize StreamWaitEvent
            CtxSynchronize=DeviceSynchronize StreamDestroy_v2=StreamDestroy
            EventCreate=EventCreateWithFlags EventRecord EventSynchronize EventElapsedTime
            EventDestroy_v2=EventDestroy ModuleLoadData ModuleGetFunction ModuleUnload
            LaunchKernel=ModuleLaunchKernel)

# The sanitizers cannot follow its switches of stack.
set_source_files_properties(waves.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
set_target_properties(amdhip64 hiprtc PROPERTIES SOVERSION 6
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/rocm/lib)
set_target_properties(cuda nvrtc PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda/lib)
set_target_properties(cuda PROPERTIES SOVERSION 1)
set_target_properties(nvrtc PROPERTIES SOVERSION 13)
add_custom_target(hip_simulator DEPENDS amdhip64 cuda hiprtc nvrtc)
