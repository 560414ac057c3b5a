#!/usr/bin/env bash
# A tour of tensormount, which must be on the PATH. "./dev demo [FILE]" runs it.
set -euo pipefail

work=$(mktemp -d)
clean_up() {
	cd /
	local mounted
	for mounted in "$work/mnt" "$work/out"; do
		if mountpoint -q "$mounted"; then
			fusermount3 -uz "$mounted"
		fi
	done
	rm -rf --one-file-system "$work"
}
trap clean_up EXIT

show() {
	printf '\n$ %s\n' "$1"
	timeout 600 bash -c "$1"
}

# A safetensors file: the header's length, the header, then 1 to 6 and 0.5, -0.5 as f32.
make_model() {
	local header='{"__metadata__":{"note":"made by the demo"},'
	header+='"layer.weight":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},'
	header+='"layer.bias":{"dtype":"F32","shape":[2],"data_offsets":[24,32]}}'
	printf '%b\0\0\0\0\0\0\0%s' "\\x$(printf %02x ${#header})" "$header"
	printf '\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\x80\x40\0\0\xa0\x40\0\0\xc0\x40'
	printf '\0\0\0\x3f\0\0\0\xbf'
}

# How od should print a dtype.
od_type() {
	case $1 in
	f32) echo f4 ;;
	f64) echo f8 ;;
	i8 | i16 | i32 | i64) echo "d$((${1#i} / 8))" ;;
	u8 | u16 | u32 | u64) echo "u$((${1#u} / 8))" ;;
	f16 | bf16) echo x2 ;;
	*) echo x1 ;;
	esac
}

if (($#)); then
	# Links stay as they are: a model's shards lie beside the path that was given.
	model=$(realpath --no-symlinks -- "$1")
else
	model=model.safetensors
	make_model >"$work/$model"
fi
cd "$work"
mkdir mnt out

show "tensormount ${model@Q} mnt"
show "ls -l mnt | head -n 12"
path=$(find mnt -type f -size +0 -print -quit)
if [[ -n $path ]]; then
	dtype=$(getfattr --only-values -n user.tensor.dtype "$path")
	show "getfattr -d ${path@Q}"
	show "od -A n -N 32 -t $(od_type "$dtype") ${path@Q}"
fi

show "tensormount -o create,compress new.zt out"
show "head -c 4096 /dev/zero > out/zeros"
show "setfattr -n user.tensor.dtype -v float32 out/zeros"
show "setfattr -n user.tensor.shape -v 32x32 out/zeros"
if [[ -n $path && ${path##*/} != zeros ]] && (($(stat -c %s "$path") < 1 << 30)); then
	show "cp -a ${path@Q} out/"
fi
show "tensormount unmount out"
show "tensormount unmount mnt"
show "tensormount ls new.zt"
show "tensormount stats new.zt" || true # a type may be unknown
show "tensormount verify new.zt"
