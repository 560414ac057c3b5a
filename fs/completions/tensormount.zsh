#compdef tensormount

_tensormount_option_list() {
	local -a options=(
		'model[take a folder as the one model in it]'
		'weights[the file that holds the weights]:file:_files'
		'files[take the side files from there]:directory:_files -/'
		'overlay[the file that holds changes to the source]:overlay:_files -g "*.zt"'
		'dtype[serve tensors as another float type]:dtype:(f32 f16 bf16)'
		'tree[let dots in names make directories]'
		'subdir[take only that directory]:path:'
		'*only[take only the tensors that match]:glob:'
		'*except[leave out the tensors that match]:glob:'
		'noverify[check no checksum]'
		'outside_links[follow links out of the folder]'
		'verify[check digests before reading]'
		'cache[memory for decoded data]:size:'
		'cache_dir[where remote data is kept]:directory:_files -/'
		'cache_dir_size[how much remote data is kept]:size:'
	)
	[[ $command == (mount|cat|convert) ]] && options+=('shard_size[the size of the shards in .as/hf]:size:')
	[[ $command == put ]] && options=()
	[[ $command == (mount|convert|put) ]] && options+=(
		'compress[store new tensors as seekable zstd]::level:'
		'planes[compress better, for tensormount alone to read]'
		'zt[the zTensor version of a new file]:version:(2 1.2)'
	)
	[[ $command == mount ]] && options+=(
		'(rw create)ro[read-only]'
		'(ro)rw[writable if possible]'
		'(ro)create[make the source if it is missing]'
		'allow_other[let other users in]'
		'allow_root[let root in]'
		'auto_unmount[unmount if the daemon dies]'
		'io[how reads meet the page cache]:mode:(auto direct cached)'
		'log[log there instead of to syslog]:file:_files'
		'uid[the owner of the files]:number:'
		'gid[the group of the files]:number:'
		'umask[modes that the files lack]:octal number:'
		'rebase[move the overlay onto this source]'
		'(rw create)follow[show changes as they are made]'
		'nopassthrough[serve every read from the daemon]'
		'unconfined[keep every privilege]'
		'fsname[what df shows as the source]:name:'
	)
	[[ $command == compact ]] && options=(${(M)options:#noverify*})
	_values -s , option $options
}

# Only of a local file, so that a key never waits for a server.
_tensormount_tensors() {
	local source=${${(Q)line[1]}/#\~\//$HOME/}
	[[ -f $source ]] || return 1
	local -a rows=(${(f)"$(_call_program tensors tensormount cat -- ${(q)source} .meta/index.tsv 2>/dev/null)"})
	local -a expl tensors=(${rows%%$'\t'*})
	_wanted tensors expl tensor compadd -a tensors
}

_tensormount_mounts() {
	local -a expl mounts=(${(f)"$(findmnt --list --noheadings --types fuse.tensormount --output TARGET)"})
	[[ -z $PREFIX || $PREFIX == /* ]] || mounts=(${mounts#$PWD/})
	_wanted mounts expl 'mount point' compadd -a mounts
}

local -a commands=(
	'mount:show a source as a directory'
	'unmount:unmount once everything is saved'
	'ls:list the tensors'
	'cat:print tensors and other files of a mount'
	'put:add or replace one tensor'
	'extract:copy tensors out as files'
	'convert:write a .zt, .safetensors, .gguf or folder/'
	'verify:check structure, checksums and content'
	'stats:measure the values, and find NaNs'
	'diff:compare two models of any formats'
	'compact:rewrite a zTensor file without dead bytes'
	'repair:cut a torn file back to its last whole state'
)

if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then
	_alternative 'commands:command: _describe command commands' 'files:source:_files'
	return
fi

local command=mount
local -a names=(${commands%%:*} help)
if ((CURRENT > 2 && ${names[(Ie)$words[2]]})); then
	command=$words[2]
	shift words
	((CURRENT--))
fi

local list='*-o+[options]:option:_tensormount_option_list'
local json='--json[print JSON]' force='--force[replace what exists]'
local skip='--skip-unreadable[succeed though arrays were skipped]'
local source='1:source:_files' tensors='*:tensor:_tensormount_tensors'
local -a specs
case $command in
mount)
	specs=($list '-f[stay in the foreground]' '-w[mount writable, or fail]'
		'(- *)--version[print the version]' $source '2:mount point:_files -/')
	;;
unmount) specs=('1:mount point:_tensormount_mounts') ;;
ls) specs=($list $json '--tree[indent the paths]' $source) ;;
cat) specs=($list $skip $source $tensors) ;;
put)
	specs=($list '--shape=[the dimensions, such as 2,3]:shape:' '--append[add rows to the tensor]'
		'--dtype=[the type of the elements]:dtype:(f64 f32 f16 bf16 i64 i32 i16 i8 u64 u32 u16 u8 bool complex64 complex128)'
		'1:zTensor file:_files -g "*.zt"' '2:tensor:_tensormount_tensors' '3:input:_files')
	;;
extract) specs=($list $skip $force '--npy[write NumPy files]' $source '2:directory:_files -/' $tensors) ;;
convert)
	specs=($list $skip $force '--align=[align the tensors of a .zt]:size:(4096 65536)'
		'--shard-size=[cut the weights of a folder anew]:size:'
		'--no-files[leave out the side files]' '*:file:_files')
	;;
verify) specs=($list $skip $json $source) ;;
stats) specs=($list $skip $json $source $tensors) ;;
diff)
	specs=($list $skip $json '--atol=[count values so close as equal]:tolerance:'
		'--tensors-only[do not compare attributes or side files]' $source '2:source:_files')
	;;
compact) specs=($list '1:zTensor file:_files -g "*.zt"') ;;
repair) specs=('1:zTensor file:_files -g "*.zt"') ;;
help) specs=('1:command: _describe command commands') ;;
esac
_arguments -s -S '(- *)--help[print the usage]' $specs
