# Finding dependencies so that one message names every missing package.

find_package(PkgConfig QUIET)
set(missing_packages "")
if(NOT PKG_CONFIG_FOUND)
  list(APPEND missing_packages pkg-config)
endif()

# Defines the target PkgConfig::NAME.
macro(require_library name module package)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${package})
  endif()
endmacro()

# Defines the target NAME.
macro(require_header name header package)
  find_path(${name}_FOLDER ${header})
  if(${name}_FOLDER)
    add_library(${name} INTERFACE IMPORTED GLOBAL)
    target_include_directories(${name} INTERFACE ${${name}_FOLDER})
  else()
    list(APPEND missing_packages ${package})
  endif()
endmacro()

function(stop_if_packages_are_missing)
  if(missing_packages)
    list(JOIN missing_packages " " names)
    message(FATAL_ERROR "Packages are missing. On Debian or Ubuntu, run:\n"
                        "  sudo apt-get install ${names}")
  endif()
endfunction()
