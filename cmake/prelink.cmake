# A script that links Cargo's ARCHIVE into one object in which only the C ABI is global. Rust's standard library is
# then private to Spinal, which can sit in one program beside another Rust library.

function(run)
    execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Naming the format keeps nm from handing Rust's embedded bitcode to a plugin for another version of LLVM.
execute_process(COMMAND "${NM}" --target=elf64-little --defined-only --extern-only "${ARCHIVE}"
                OUTPUT_VARIABLE symbols ERROR_VARIABLE complaints)
# RegisterCustomOps is how ONNX Runtime enters a shared library.
string(REGEX MATCHALL " T (spinal_[a-z0-9_]+|RegisterCustomOps)\n" exports "${symbols}")
if(NOT exports)
    message(FATAL_ERROR "${NM} finds none of Spinal's functions in ${ARCHIVE}:\n${complaints}")
endif()
list(TRANSFORM exports REPLACE " T (.*)\n" "\\1")
list(TRANSFORM exports PREPEND "--undefined=" OUTPUT_VARIABLE roots)
list(TRANSFORM exports PREPEND "--keep-global-symbol=" OUTPUT_VARIABLE globals)

if(PROFILE STREQUAL "release")
    set(strip --strip-debug)
endif()
# Section groups are dissolved, or the program's linker would swap ours for another Rust library's of the same name.
run("${LINKER}" -r --gc-sections --force-group-allocation ${strip} ${roots} "${ARCHIVE}" -o "${SHARED_OBJECT}")
# The linker leaves in the imports of the code that it dropped, and makes the weak ones strong. Some are of a newer
# glibc, and would fail a program's link.
execute_process(COMMAND "${NM}" --target=elf64-little --undefined-only --portability "${SHARED_OBJECT}"
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^ \n]+ U" imports "${symbols}")
list(TRANSFORM imports REPLACE "(.*) U" "--strip-unneeded-symbol=\\1")
run("${OBJCOPY}" ${globals} ${imports} --remove-section=.llvmbc --remove-section=.llvmcmd "${SHARED_OBJECT}")
run("${OBJCOPY}" --localize-symbol=RegisterCustomOps "${SHARED_OBJECT}" "${STATIC_OBJECT}")
