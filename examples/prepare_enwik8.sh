#!/usr/bin/env bash
# prepare_enwik8.sh [FOLDER]: fetches enwik8, the first 100 MB of an English Wikipedia dump, and
# GPT-2's tokenizer, and writes token files into FOLDER (default: data/enwik8). Files that are there
# already are kept. VITPAR_BIN names the folder of the programs.
set -euo pipefail
folder=${1:-data/enwik8}
bin=${VITPAR_BIN:-$(dirname "$0")/../build/bin}
mkdir -p "$folder"

fetch() {
  local file=$folder/${1##*/}
  if [[ ! -s $file ]]; then
    curl --fail --location --output "$file.partial" "$1"
    mv "$file.partial" "$file"
  fi
}
fetch https://huggingface.co/openai-community/gpt2/resolve/main/vocab.json
fetch https://huggingface.co/openai-community/gpt2/resolve/main/merges.txt
fetch https://mattmahoney.net/dc/enwik8.zip

# gzip reads a zip archive of one file.
gzip --decompress --stdout <"$folder/enwik8.zip" >"$folder/enwik8.txt"
tokenizer=(--tokenizer-type GPT2BPETokenizer --vocab-file "$folder/vocab.json"
  --merge-file "$folder/merges.txt")
"$bin/vitpar" preprocess --input "$folder/enwik8.txt" --output-prefix "$folder/enwik8" \
  --append-eod "${tokenizer[@]}"
echo "train with: $(printf '%q ' --data-path "$folder/enwik8_text_document" "${tokenizer[@]}")"
