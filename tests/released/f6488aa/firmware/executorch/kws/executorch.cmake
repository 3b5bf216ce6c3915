
# Written by tosac. Builds the part of an ExecuTorch checkout that the programs need, as the library tosac_executorch.
# Several firmware folders in one project share it.
if(TARGET tosac_executorch)
  return()
endif()

set(EXECUTORCH_ROOT "" CACHE PATH "An ExecuTorch checkout. Its folder must be named executorch.")
set(TOSAC_MAX_KERNEL_NUM 4 CACHE STRING "The least entries of the global registry, which holds only primitive operators")
get_filename_component(root "${EXECUTORCH_ROOT}" ABSOLUTE)
if(NOT EXISTS "${root}/../executorch/runtime/executor/method.cpp")
  message(FATAL_ERROR "Set EXECUTORCH_ROOT to an ExecuTorch checkout, in a folder that is named executorch.")
endif()
find_program(FLATC flatc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
get_filename_component(flatc_folder "${FLATC}" DIRECTORY)
find_path(FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h HINTS "${flatc_folder}/../include"
          "${root}/third-party/flatbuffers/include" REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# Only FlatBuffers' own folder is taken, since the host's other headers must not reach a cross compiler.
set(generated "${CMAKE_BINARY_DIR}/tosac_executorch")
file(COPY "${FLATBUFFERS_INCLUDE}/flatbuffers" DESTINATION "${generated}")
configure_file("${CMAKE_CURRENT_LIST_DIR}/tosac_unboxing.h" "${generated}/tosac_unboxing.h" COPYONLY)
add_custom_command(
  OUTPUT "${generated}/executorch/schema/program_generated.h"
  COMMAND "${FLATC}" --cpp --cpp-std c++11 --gen-mutable --scoped-enums -o "${generated}/executorch/schema"
          "${root}/schema/program.fbs" "${root}/schema/scalar_type.fbs"
  DEPENDS "${root}/schema/program.fbs"
  VERBATIM)

file(GLOB sources "${root}/runtime/backend/*.cpp" "${root}/runtime/core/*.cpp" "${root}/runtime/core/portable_type/*.cpp"
     "${root}/runtime/core/exec_aten/util/*.cpp" "${root}/runtime/executor/*.cpp" "${root}/runtime/kernel/*.cpp"
     "${root}/runtime/platform/*.cpp" "${root}/runtime/platform/default/minimal.cpp" "${root}/schema/*.cpp")
list(FILTER sources EXCLUDE REGEX "(parser|util)_aten[.]cpp$")

add_library(tosac_executorch_headers INTERFACE)
target_compile_features(tosac_executorch_headers INTERFACE cxx_std_17)
target_compile_options(tosac_executorch_headers INTERFACE -fno-exceptions -fno-rtti -ffunction-sections -fdata-sections)
target_compile_definitions(
  tosac_executorch_headers INTERFACE C10_USING_CUSTOM_GENERATED_MACROS ET_LOG_ENABLED=0 ET_ENABLE_PROGRAM_VERIFICATION=0
                                     MAX_KERNEL_NUM=$<TARGET_PROPERTY:tosac_executorch,TOSAC_REGISTRY>)
target_include_directories(tosac_executorch_headers SYSTEM INTERFACE "${root}/.." "${generated}"
                                                                     "${root}/runtime/core/portable_type/c10")
if(TARGET zephyr_interface)  # It has the CPU's flags.
  target_link_libraries(tosac_executorch_headers INTERFACE zephyr_interface)
endif()
add_library(tosac_executorch STATIC ${sources} "${generated}/executorch/schema/program_generated.h")
target_link_libraries(tosac_executorch PRIVATE tosac_executorch_headers)
set_target_properties(tosac_executorch PROPERTIES TOSAC_ROOT "${root}" TOSAC_REGISTRY ${TOSAC_MAX_KERNEL_NUM})

# These register themselves as firmware starts, so they are linked as objects: a linker would leave them in an archive.
function(tosac_add_objects target)
  if(NOT TARGET ${target})
    get_target_property(root tosac_executorch TOSAC_ROOT)
    list(TRANSFORM ARGN PREPEND "${root}/")
    add_library(${target} OBJECT ${ARGN})
    target_link_libraries(${target} PRIVATE tosac_executorch_headers)
    target_link_libraries(tosac_executorch INTERFACE $<TARGET_OBJECTS:${target}>)
  endif()
endfunction()

function(tosac_add_ethos_u)
  get_target_property(root tosac_executorch TOSAC_ROOT)
  set(folder "${root}/backends/arm/runtime")
  # Each version has some of these: EthosUBackend_Cortex_M.cpp became EthosUBackend_CoreDriver.cpp.
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${root}" "${folder}/EthosUBackend.cpp" "${folder}/VelaBinStream.cpp"
       "${folder}/EthosUBackend_Cortex_M.cpp" "${folder}/EthosUBackend_CoreDriver.cpp"
       "${folder}/EthosUBackend_IoMemcpy.cpp" "${folder}/EthosUIOPlan.cpp")
  tosac_add_objects(tosac_ethos_u ${sources})
  file(STRINGS "${folder}/EthosUBackend.cpp" handle_from_allocator REGEX "allocateInstance<ExecutionHandle>")
  if(handle_from_allocator)
    target_compile_definitions(tosac_executorch INTERFACE TOSAC_HANDLE_SIZE=128)
  endif()
  target_link_libraries(tosac_ethos_u PRIVATE ${ARGN})
endfunction()

function(tosac_add_primitive key)
  tosac_add_objects(tosac_primitives kernels/prim_ops/register_prim_ops.cpp kernels/prim_ops/et_view.cpp)
  target_compile_definitions(tosac_primitives PRIVATE EXECUTORCH_ENABLE_PRIM_OPS_SELECTIVE_BUILD INCLUDE_${key})
  set_property(GLOBAL APPEND PROPERTY tosac_primitive_keys ${key})
  get_property(keys GLOBAL PROPERTY tosac_primitive_keys)
  list(REMOVE_DUPLICATES keys)
  list(LENGTH keys count)
  if(count GREATER TOSAC_MAX_KERNEL_NUM)
    set_target_properties(tosac_executorch PROPERTIES TOSAC_REGISTRY ${count})
  endif()
endfunction()

# Adds the sources of the kernels' helpers that a file includes, and of theirs.
function(tosac_add_helpers root file)
  file(STRINGS "${file}" lines REGEX "^#include <executorch/kernels/portable/cpu/.*[.]h>")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include <executorch/(.*)[.]h>.*" "\\1" stem "${line}")
    get_property(is_known GLOBAL PROPERTY "tosac_${stem}" SET)
    if(NOT is_known)
      set_property(GLOBAL PROPERTY "tosac_${stem}" ON)
      string(REGEX REPLACE "pattern/pattern$" "pattern/*" stems "${stem}")
      file(GLOB sources "${root}/${stems}.cpp")
      target_sources(tosac_executorch PRIVATE ${sources})
      file(GLOB header "${root}/${stem}.h")
      foreach(other IN LISTS header sources)
        tosac_add_helpers("${root}" "${other}")
      endforeach()
    endif()
  endforeach()
endfunction()

# Defines the function `wrapper`, which calls the checkout's kernel for an operator such as aten::topk.values.
function(tosac_add_kernel operator wrapper)
  get_target_property(root tosac_executorch TOSAC_ROOT)
  if(operator MATCHES "^aten::(.*)")
    set(folder "${root}/kernels/portable")
    set(entry "- op: ${CMAKE_MATCH_1}\n")
    file(READ "${folder}/functions.yaml" entries)
  else()
    set(folder "${root}/kernels/quantized")
    set(entry "- func: ${operator}(")
    file(READ "${folder}/quantized.yaml" entries)
  endif()
  string(FIND "${entries}" "${entry}" start)
  if(start LESS 0)
    message(FATAL_ERROR "This ExecuTorch checkout has no kernel ${operator}. Use a newer one.")
  endif()
  string(SUBSTRING "${entries}" ${start} -1 entries)
  string(REGEX MATCH "kernel_name: torch::executor::([A-Za-z0-9_]+)" _ "${entries}")
  set(function "${CMAKE_MATCH_1}")

  string(REGEX MATCH "::_?([a-z0-9_]*[a-z0-9])" _ "${operator}")
  string(REPLACE "_per_tensor" "" stem "${CMAKE_MATCH_1}")
  file(GLOB source "${folder}/cpu/op_${stem}.cpp" "${folder}/cpu/op__${stem}.cpp")
  if(NOT source)
    message(FATAL_ERROR "This ExecuTorch checkout has no file op_${stem}.cpp, for the kernel ${operator}.")
  endif()
  tosac_add_helpers("${root}" "${source}")

  # The wrappers of one source file are compiled with it, so they need no declarations of its kernels.
  set_property(GLOBAL APPEND PROPERTY "tosac_wrappers_${stem}" "${wrapper}=${function}")
  get_property(wrappers GLOBAL PROPERTY "tosac_wrappers_${stem}")
  list(REMOVE_DUPLICATES wrappers)
  file(RELATIVE_PATH relative "${root}" "${source}")
  set(text "#include <executorch/${relative}>\n#include <tosac_unboxing.h>\n")
  foreach(pair IN LISTS wrappers)
    string(REGEX MATCH "(.*)=(.*)" _ "${pair}")
    string(APPEND text "void ${CMAKE_MATCH_1}(tosac::KernelRuntimeContext& context, tosac::Stack stack) {\n"
           "    tosac::call(torch::executor::native::${CMAKE_MATCH_2}, context, stack);\n}\n")
  endforeach()
  set(unit "${CMAKE_BINARY_DIR}/tosac_executorch/op_${stem}.cpp")
  file(CONFIGURE OUTPUT "${unit}" CONTENT "${text}" @ONLY)
  target_sources(tosac_executorch PRIVATE "${unit}")
endfunction()
