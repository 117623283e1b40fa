#!/usr/bin/env bash
# doc_code.sh LANGUAGE PAGE: prints the page's blocks of that language, one after the other.
# doc_code.sh --functions OUTPUT PAGE...: writes a C++ file in which each C++ block is the body of a
# function, with the names of test/docs/context.h around it.
set -euo pipefail

if [[ $1 != --functions ]]; then
  awk -v fence='```'"$1" '/^```/ { inside = $0 == fence; next } inside' "$2"
  exit
fi
awk 'BEGIN { print "#include \"docs/context.h\"" }
  /^```cpp$/ { printf "void block_%d() {\n#line %d \"%s\"\n", ++blocks, FNR + 1, FILENAME; inside = 1; next }
  /^```/ && inside { print "}"; inside = 0 }
  inside' "${@:3}" >"$2"
