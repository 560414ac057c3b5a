#!/usr/bin/env bash
# Usage: tests/coverage.sh [PYTEST_ARGUMENT...]
#
# Runs the tests with a build that counts lines, prints what share of each file in core they reach,
# and fails if that is under 90% in all. build/coverage/html shows the lines. Needs gcovr, and all
# that the tests need; those that measure memory or look for races keep their own builds, and do
# not count.
set -euo pipefail

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$top/build/coverage

[[ -f $build/build.ninja ]] || meson setup "$build" "$top" -Dtests=true -Db_coverage=true \
	-Doptimization=0 -Dc_args=-fprofile-update=atomic >/dev/null
ninja --quiet -C "$build"
find "$build" -name '*.gcda' -delete

status=0
"$build/tests/test-unit" >"$build/core.log" 2>&1 &
core=$!
(cd "$top/tests" && TENSORMOUNT_TEST_BUILD=coverage "$top/build/venv-test/bin/pytest" "$@") ||
	status=1
wait "$core" || status=1
cat "$build/core.log"

mkdir -p "$build/html"
cd "$top"
gcovr --root . --filter core/ --object-directory "$build" "$build" --sort-percentage --txt \
	--html-details "$build/html/index.html" --fail-under-line 90 || status=1
exit $status
