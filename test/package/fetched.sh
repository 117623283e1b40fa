#!/usr/bin/env bash
# fetched.sh BUILD: builds the programs as on a machine that lacks PCRE2, utf8proc and SentencePiece,
# so from their git repositories, and checks that they tokenize as those of the folder BUILD do.
# MODEL may name a SentencePiece model to compare on too.
set -euo pipefail
build=$(realpath "$1")
source=$(realpath "$(dirname "$0")/../..")
model=${MODEL:+$(realpath "$MODEL")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

cmake -S "$source" -B out -G "$(cached CMAKE_GENERATOR)" -DCMAKE_BUILD_TYPE=Unoptimized \
  -DCMAKE_CXX_COMPILER="$(cached CMAKE_CXX_COMPILER)" -DTorch_DIR="$(cached Torch_DIR)" \
  -DCMAKE_PREFIX_PATH="$(cached CMAKE_PREFIX_PATH)" -DVITPAR_CUDA=OFF \
  -DVITPAR_{pcre2,utf8proc,sentencepiece}_LIBRARY=OFF
cmake --build out --parallel "${JOBS:-2}" --target vitpar_programs
if readelf --dynamic out/lib/libvitpar_train.so | grep -E 'NEEDED.*(pcre2|utf8proc|sentencepiece)'; then
  echo "error: the build used these installed libraries" >&2
  exit 1
fi

# The accent needs utf8proc to be composed, and the words need PCRE2 to be cut apart.
printf 'the cafe\xcc\x81 at the end\n' >text.txt
cat >tokenizer.json <<'JSON'
{"normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
 "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
 "model": {"type": "BPE", "merges": ["e Ġ", "t h", "th e"], "vocab": {"t": 0, "h": 1, "e": 2, "c": 3,
  "a": 4, "f": 5, "n": 6, "d": 7, "Ġ": 8, "Ċ": 9, "Ã": 10, "©": 11, "eĠ": 12, "th": 13, "the": 14}}}
JSON
compare() {
  "$build/bin/vitpar" preprocess --input text.txt --output-prefix installed "$@"
  out/bin/vitpar preprocess --input text.txt --output-prefix fetched "$@"
  cmp {installed,fetched}_text_document.bin
}
compare --tokenizer-type HFTokenizer --tokenizer-model tokenizer.json
if [[ -n $model ]]; then
  compare --tokenizer-type GPTSentencePieceTokenizer --tokenizer-model "$model"
fi
echo "the fetched libraries give the same tokens"
