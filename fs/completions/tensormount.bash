# Completion of tensormount for bash. It needs nothing of the bash-completion package.
# shellcheck shell=bash

_tensormount_offer() {
	mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@")
}

# $1 is the command, $2 the list of options so far, and $3 the part of it that bash will replace.
_tensormount_option_list() {
	local last=${2##*,} kept='' options
	[[ $3 != *,* ]] || kept=${3%,*},
	case $last in
	dtype=*) _tensormount_offer -W 'auto f32 f16 bf16' -- "${last#*=}" ;;
	io=*) _tensormount_offer -W 'auto direct cached' -- "${last#*=}" ;;
	zt=*) _tensormount_offer -W '2 1.2' -- "${last#*=}" ;;
	overlay=* | lora=* | weights=* | files=* | log=* | cache_dir=*)
		compopt -o filenames 2>/dev/null
		_tensormount_offer -f -- "${last#*=}"
		;;
	*=*) ;;
	*)
		options='overlay= dtype= tree subdir= only= except= verify noverify outside_links'
		options+=' model weights= files= cache= cache_dir= cache_dir_size='
		options+=' state= lora= lora_scale= rename='
		[[ $1 != commit ]] || options+=' compress planes zt= delta'
		[[ $1 != mount && $1 != convert && $1 != cat ]] || options+=' shard_size='
		[[ $1 != mount && $1 != convert ]] || options+=' compress planes zt='
		[[ $1 != mount ]] || options+=' ro rw create allow_other allow_root auto_unmount unconfined'
		[[ $1 != mount ]] || options+=' io= log= uid= gid= umask= fsname= rebase'
		[[ $1 != mount ]] || options+=' follow nopassthrough'
		[[ $1 != compact ]] || options=noverify
		[[ $1 != put ]] || options='compress planes zt='
		_tensormount_offer -P "$kept" -W "$options" -- "$last"
		;;
	esac
	compopt -o nospace 2>/dev/null
}

_tensormount_flags() {
	local flags=--help
	case $1 in
	'') flags+=' --version -f -w -o' ;;
	mount) flags+=' -f -w -o' ;;
	info) flags+=' --json -o' ;;
	ls) flags+=' --json --tree --fold -o' ;;
	log) flags+=' --json' ;;
	commit) flags+=' --name --no-files --skip-unreadable -o' ;;
	cat) flags+=' --skip-unreadable -o' ;;
	put) flags+=' --dtype --shape --append -o' ;;
	show | compact) flags+=' -o' ;;
	extract) flags+=' --npy --force --skip-unreadable -o' ;;
	convert) flags+=' --align --shard-size --no-files --force --skip-unreadable -o' ;;
	verify) flags+=' --json --skip-unreadable -o' ;;
	stats) flags+=' --json --bad --skip-unreadable -o' ;;
	diff)
		flags+=' --json --atol --tensors-only --sort --pair --a-options --b-options'
		flags+=' --skip-unreadable -o'
		;;
	esac
	_tensormount_offer -W "$flags" -- "$2"
}

_tensormount_mounts() {
	local path
	while IFS= read -r path; do
		[[ $1 == /* || -z $1 ]] || path=${path#"$PWD"/}
		[[ $path != "$1"* ]] || COMPREPLY+=("$path")
	done < <(findmnt --list --noheadings --types fuse.tensormount --output TARGET)
	compopt -o filenames 2>/dev/null
}

# Only of a local file, so that a key never waits for a server.
_tensormount_tensors() {
	local source=${1/#\~\//$HOME/} path
	[[ -f $source ]] || return
	while IFS=$'\t' read -r path _; do
		[[ $path != "$2"* ]] || COMPREPLY+=("$(printf %q "$path")")
	done < <(tensormount cat -- "$source" .meta/index.tsv 2>/dev/null)
}

_tensormount_states() {
	local file=${1/#\~\//$HOME/} name
	[[ -f $file ]] || return
	while IFS= read -r name; do
		[[ $name != "$2"* ]] || COMPREPLY+=("$(printf %q "$name")")
	done < <(tensormount log --json -- "$file" 2>/dev/null | grep -oP '\{"name": "\K[^"]*')
}

_tensormount() {
	local commands='mount unmount info ls show cat put extract convert verify stats diff'
	commands+=' log revert commit compact repair'
	local dtypes='f64 f32 f16 bf16 i64 i32 i16 i8 u64 u32 u16 u8 bool complex64 complex128'
	local words operands=() command='' current previous i
	COMPREPLY=()
	# COMP_WORDS is also split at = and :, which options and URLs have in them.
	# shellcheck disable=SC2162
	read -a words <<<"${COMP_LINE:0:COMP_POINT}"
	[[ ${COMP_LINE:0:COMP_POINT} != *[^\\][[:space:]] ]] || words+=('')
	current=${words[-1]} previous=${words[-2]}
	for ((i = 1; i < ${#words[@]} - 1; i++)); do
		case ${words[i]} in
		-o | --align | --shard-size | --atol | --dtype | --shape) ((i++)) ;;
		--name | --pair | --a-options | --b-options) ((i++)) ;;
		-*) ;;
		*) operands+=("${words[i]}") ;;
		esac
	done
	if [[ " $commands help " == *" ${operands[0]-.} "* ]]; then
		command=${operands[0]}
		operands=("${operands[@]:1}")
	elif ((${#operands[@]})); then
		command=mount
	fi

	case $previous in
	--pair) _tensormount_offer -W gguf -- "$current" ;;
	-o | --[ab]-options) _tensormount_option_list "${command:-mount}" "$current" "$2" ;;
	--align) _tensormount_offer -W '4096 65536' -- "$current" ;;
	--dtype) _tensormount_offer -W "$dtypes" -- "$current" ;;
	--atol | --name | --shape | --shard-size) ;;
	*)
		case $current:$command:${#operands[@]} in
		-*) _tensormount_flags "$command" "$current" ;;
		*:help:*) _tensormount_offer -W "$commands" -- "$current" ;;
		*:unmount:*) _tensormount_mounts "$current" ;;
		*:mount:1 | *:extract:1) compopt -o dirnames 2>/dev/null ;;
		*:revert:1) _tensormount_states "${operands[0]}" "$current" ;;
		*:cat:[1-9]* | *:ls:[1-9]* | *:stats:[1-9]* | *:extract:[1-9]* | *:put:1 | *:show:1 | *:diff:[2-9])
			_tensormount_tensors "${operands[0]}" "$current"
			;;
		*::0)
			_tensormount_offer -W "$commands" -- "$current"
			compopt -o default 2>/dev/null
			;;
		*) compopt -o default 2>/dev/null ;;
		esac
		;;
	esac
	return 0
}

complete -F _tensormount tensormount
