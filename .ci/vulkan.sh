# Source this, from the root of a synced checkout, to let ExecuTorch's runtime execute VGF files on a CPU.
# It installs Mesa's software driver with micromamba, and makes the tests that need it required.

# Debian 12's Vulkan loader is too old for Arm's tensor extension, so the loader comes from conda-forge as well.
vulkan="${XDG_CACHE_HOME:-$HOME/.cache}/tosac/vulkan"
driver="$vulkan/share/vulkan/icd.d/lvp_icd.$(uname -m).json"
if [ ! -f "$driver" ]; then
    micromamba create --quiet --yes --prefix "$vulkan" --channel conda-forge mesa-lavapipe libvulkan-loader
fi

# The exports that emulation_layer prints extend these two, which must exist under `set -u`.
export LD_LIBRARY_PATH="$vulkan/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" VK_LAYER_PATH="${VK_LAYER_PATH:-}"
# It leaves their values unquoted, which fails in a folder with a space in its name.
eval "$("${UV_PROJECT_ENVIRONMENT:-.venv}/bin/emulation_layer" | sed -E 's/^(export [A-Z_]+)=(.*)/\1="\2"/')"
export VK_ICD_FILENAMES="$driver" TOSAC_REQUIRE_VGF=1
unset vulkan driver
