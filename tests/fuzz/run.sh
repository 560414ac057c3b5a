#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [TARGET...]]
#
# Fuzzes each target for SECONDS (600) under ASan and UBSan, FUZZ_JOBS at a time (one for each
# processor). Needs clang with its runtime libraries, and the tests' Python environment.
#
# build/fuzz/work keeps each target's corpus for the next run, its log, and what it found. Copy a
# find to tests/fuzz/finds/TARGET under a name that says what was wrong, and the tests replay it.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
top=${here%/tests/fuzz}
build=$top/build/fuzz
work=$build/work
seconds=${1-600}

fail() {
	echo "fuzz: $*" >&2
	exit 1
}

prepare() {
	local output
	[[ -f $build/build.ninja ]] || output=$(CC=clang meson setup "$build" "$top" -Dtests=true \
		-Dhdf5=disabled -Doptimization=1 -Db_sanitize=address,undefined -Db_lundef=false \
		'-Dc_args=-fsanitize=fuzzer-no-link -fno-sanitize-recover=all' 2>&1) || fail "$output"
	output=$(ninja -C "$build" tests/fuzz/fuzz 2>&1) || fail "$output"
	PYTHONPATH=$top/tests/support "$top/build/venv-test/bin/python" -m seeds "$work/seeds"
}

# Prints a line of figures, and leaves a mark if something was found.
fuzz() {
	local target=$1 log=$work/$1.log result="nothing found"
	local inputs=("$work/corpus/$target" "$work/seeds/$target")
	[[ ! -d $here/finds/$target ]] || inputs+=("$here/finds/$target")
	mkdir -p "${inputs[0]}"
	if ! FUZZ_TARGET=$target TMPDIR=$scratch "$build/tests/fuzz/fuzz" -max_total_time="$seconds" \
		-max_len=16384 -timeout=60 -dict="$work/seeds/words.dict" -print_final_stats=1 \
		-artifact_prefix="$work/$target-" "${inputs[@]}" >"$log" 2>&1; then
		result="FAILED: see $log"
		touch "$scratch/failed"
	fi
	awk -v target="$target" -v result="$result" '
		/^#[0-9]+.* cov: / { for (i = 1; i < NF; i++) if ($i == "cov:") edges = $(i + 1) }
		/^stat::number_of_executed_units/ { runs = $2 }
		END { printf "%-12s %10d runs %6d edges  %s\n", target, runs, edges, result }' "$log"
}

[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail "usage: $0 [SECONDS [TARGET...]]"
prepare
targets=("${@:2}")
if ((${#targets[@]} == 0)); then
	for directory in "$work"/seeds/*/; do
		targets+=("$(basename "$directory")")
	done
fi
for target in "${targets[@]}"; do
	[[ -d $work/seeds/$target ]] || fail "there is no target '$target'"
done

# Every run writes its input as files, which is far quicker in memory.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export UBSAN_OPTIONS=print_stacktrace=1
for target in "${targets[@]}"; do
	(($(jobs -pr | wc -l) < ${FUZZ_JOBS:-$(nproc)})) || wait -n
	fuzz "$target" &
done
wait
[[ ! -e $scratch/failed ]]
