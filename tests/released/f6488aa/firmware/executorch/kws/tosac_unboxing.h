// Written by tosac. Calls a kernel with the values of an instruction, as the kernel's own signature asks for them.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/operator_registry.h>

namespace tosac {

using executorch::runtime::EValue;
using executorch::runtime::KernelRuntimeContext;
using Stack = executorch::runtime::Span<EValue*>;

template <typename T>
struct Argument {
    static T of(EValue& value) { return value.to<T>(); }
};

template <>
struct Argument<executorch::aten::Tensor> {
    static executorch::aten::Tensor& of(EValue& value) { return value.toTensor(); }
};

template <typename T>
struct Argument<std::optional<T>> {
    static std::optional<T> of(EValue& value) { return value.toOptional<T>(); }
};

template <typename Result, typename... Parameters, size_t... Index>
void call(Result (*kernel)(KernelRuntimeContext&, Parameters...), KernelRuntimeContext& context, Stack stack,
          std::index_sequence<Index...>) {
    kernel(context, Argument<std::decay_t<Parameters>>::of(*stack[Index])...);
}

// The last value on the stack is for the kernel's return value, which only repeats its outputs.
template <typename Result, typename... Parameters>
void call(Result (*kernel)(KernelRuntimeContext&, Parameters...), KernelRuntimeContext& context, Stack stack) {
    if (stack.size() != sizeof...(Parameters) + 1) return context.fail(executorch::runtime::Error::InvalidProgram);
    call(kernel, context, stack, std::index_sequence_for<Parameters...>());
}

}  // namespace tosac
