# Turns a header's plain comments into Doxygen's. The first one describes the file, and one that
# follows code describes that code. Lines keep their numbers.

# Outside backticks, Doxygen would take these for markup.
function escaped(text,    parts, count, i, result) {
  count = split(text, parts, "`")
  for (i = 1; i <= count; i++) {
    if (i % 2 == 1) {
      gsub(/[<>@#*\\]|--/, "\\\\&", parts[i])
    }
    result = result (i > 1 ? "`" : "") parts[i]
  }
  return result
}

FNR == 1 && /^#pragma once/ { print "/// @file"; next }
FNR == 2 && /^$/ { print "///"; next }
/NOLINT|clang-format|^ *}+ *\/\/ namespace/ { print; next }
/^ *\/\/   / { sub(/\/\/   /, "///     "); print; next }  # code
/^ *\/\// { at = index($0, "//"); print substr($0, 1, at + 1) "/" escaped(substr($0, at + 2)); next }
/  \/\/ / { at = index($0, "  // "); print substr($0, 1, at + 3) "/<" escaped(substr($0, at + 4)); next }
{ print }
