#compdef tensormount

_tensormount_option_list() {
	local -a options=(
		'model[take a folder as the one model in it]'
		'weights[the file that holds the weights]:file:_files'
		'files[take the side files from there]:directory:_files -/'
		'overlay[the file that holds changes to the source]:overlay:_files -g "*.zt"'
		'dtype[serve tensors as another float type]:dtype:(auto f32 f16 bf16)'
		'state[read an earlier state]:state:'
		'*lora[merge a PEFT adapter]:adapter:_files -/'
		'*lora_scale[the strength of the adapter before it]:number:'
		'*rename[rename tensors, as sed -E would]:substitution:'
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
	[[ $command == commit ]] && options+=('delta[store what changed, for tensormount alone to read]')
	[[ $command == (mount|convert|put|commit) ]] && options+=(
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

_tensormount_states() {
	local file=${${(Q)line[1]}/#\~\//$HOME/}
	[[ -f $file ]] || return 1
	local -a expl states=(${(f)"$(_call_program states tensormount log --json -- ${(q)file} 2>/dev/null | grep -oP '\{"name": "\K[^"]*')"})
	_wanted states expl state compadd -a states
}

_tensormount_mounts() {
	local -a expl mounts=(${(f)"$(findmnt --list --noheadings --types fuse.tensormount --output TARGET)"})
	[[ -z $PREFIX || $PREFIX == /* ]] || mounts=(${mounts#$PWD/})
	_wanted mounts expl 'mount point' compadd -a mounts
}

local -a commands=(
	'mount:show a source as a directory'
	'unmount:unmount once everything is saved'
	'info:describe a model on one screen'
	'ls:list the tensors'
	'show:look at the values of one tensor'
	'cat:print tensors and other files of a mount'
	'put:add or replace one tensor'
	'extract:copy tensors out as files'
	'convert:write a .zt, .safetensors, .gguf or folder/'
	'verify:check structure, checksums and content'
	'stats:measure the values, and find NaNs'
	'diff:compare two models of any formats'
	'log:list the earlier states of a zTensor file'
	'revert:go back to an earlier state'
	'commit:add a checkpoint as a new state'
	'compact:drop automatic states and dead bytes'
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
info) specs=($list $json $source) ;;
ls) specs=($list $json '--tree[indent the paths]' '--fold[print layers that repeat once]' $source $tensors) ;;
show) specs=($list $source '2:tensor:_tensormount_tensors') ;;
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
stats) specs=($list $skip $json '--bad[only tensors with NaNs or infinities]' $source $tensors) ;;
diff)
	specs=($list $skip $json '--atol=[count values so close as equal]:tolerance:'
		'--tensors-only[do not compare attributes or side files]'
		'--sort[put the largest relative difference first]'
		'--pair=[pair Hugging Face names with those of llama.cpp]:naming:(gguf)'
		'*--a-options=[options for A alone]:option:_tensormount_option_list'
		'*--b-options=[options for B alone]:option:_tensormount_option_list'
		$source '2:source:_files' $tensors)
	;;
log) specs=($json '1:zTensor file:_files -g "*.zt"') ;;
revert) specs=('1:zTensor file:_files -g "*.zt"' '2:state:_tensormount_states') ;;
commit)
	specs=($list $skip '--name=[keep the new state under this name]:name:'
		'--no-files[leave out the side files]' '1:zTensor file:_files -g "*.zt"' '2:source:_files')
	;;
compact) specs=($list '1:zTensor file:_files -g "*.zt"') ;;
repair) specs=('1:zTensor file:_files -g "*.zt"') ;;
help) specs=('1:command: _describe command commands') ;;
esac
_arguments -s -S '(- *)--help[print the usage]' $specs
