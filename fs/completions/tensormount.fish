# Completion of tensormount for fish.

# The words so far that are neither options nor their values, with the command first.
function __tensormount_operands
    set -l operands
    set -l is_value false
    for word in (commandline -opc)[2..]
        if $is_value
            set is_value false
        else if contains -- $word -o --align --shard-size --atol --dtype --shape --name --pair --a-options --b-options
            set is_value true
        else if not string match -q -- '-*' $word
            set -a operands $word
        end
    end
    set -q operands[1]; or return 1
    contains -- $operands[1] mount unmount info ls show cat put extract convert verify stats diff log revert commit compact repair help
    or echo mount
    printf '%s\n' $operands
end

function __tensormount_is
    set -l operands (__tensormount_operands) mount
    contains -- $operands[1] $argv
end

function __tensormount_has_operands -a least
    test (count (__tensormount_operands)) -gt $least
end

function __tensormount_options
    __tensormount_is commit; and printf '%s\t%s\n' delta 'store what changed, for tensormount alone to read'
    if __tensormount_is mount convert put commit
        printf '%s\t%s\n' compress 'store new tensors as seekable zstd' \
            planes 'compress better, for tensormount alone to read'
        printf '%s\tthe zTensor version of a new file\n' zt={2,1.2}
    end
    __tensormount_is put; and return
    printf '%s\t%s\n' noverify 'check no checksum'
    __tensormount_is compact; and return
    printf '%s\t%s\n' overlay= 'the file that holds changes to the source' \
        tree 'let dots in names make directories' subdir= 'take only that directory' \
        only= 'take only the tensors that match' except= 'leave out the tensors that match' \
        model 'take a folder as the one model in it' weights= 'the file that holds the weights' \
        files= 'take the side files from there' \
        state= 'read an earlier state' rename= 'rename tensors, as sed -E would' \
        lora= 'merge a PEFT adapter' lora_scale= 'the strength of the adapter before it' \
        outside_links 'follow links out of the folder' \
        verify 'check digests before reading' cache= 'memory for decoded data' \
        cache_dir= 'where remote data is kept' cache_dir_size= 'how much remote data is kept'
    printf '%s\tserve tensors as that type\n' dtype={auto,f32,f16,bf16}
    if __tensormount_is mount cat convert
        printf '%s\t%s\n' shard_size= 'the size of the shards in .as/hf'
    end
    if __tensormount_is mount
        printf '%s\t%s\n' ro read-only rw 'writable if possible' \
            create 'make the source if it is missing' allow_other 'let other users in' \
            unconfined 'keep every privilege' rebase 'move the overlay onto this source' \
            allow_root 'let root in' auto_unmount 'unmount if the daemon dies' \
            log= 'log there instead of to syslog' uid= 'the owner of the files' \
            gid= 'the group of the files' umask= 'modes that the files lack' \
            follow 'show changes as they are made' nopassthrough 'serve every read from the daemon' \
            fsname= 'what df shows as the source'
        printf '%s\thow reads meet the page cache\n' io={auto,direct,cached}
    end
end

function __tensormount_option_list
    set -l kept (commandline -ct | string replace -r -- '^-o' '' | string match -r '^.*,')
    printf '%s\n' "$kept"(__tensormount_options)
end

# Only of a local file, so that a key never waits for a server.
function __tensormount_tensors
    set -l source (string replace -r '^~/' $HOME/ -- (__tensormount_operands)[2])
    test -f $source; and tensormount cat -- $source .meta/index.tsv 2>/dev/null | cut -f 1,2
end

function __tensormount_states
    set -l file (string replace -r '^~/' $HOME/ -- (__tensormount_operands)[2])
    test -f $file; and tensormount log --json -- $file 2>/dev/null | grep -oP '\{"name": "\K[^"]*'
end

function __tensormount_mounts
    set -l mounts (findmnt --list --noheadings --types fuse.tensormount --output TARGET)
    string match -qr '^[^/]' -- (commandline -ct); and set mounts (string replace $PWD/ '' $mounts)
    printf '%s\n' $mounts
end

set -l first 'not __tensormount_has_operands 0; or __tensormount_is help'
complete -c tensormount -n $first -a mount -d 'show a source as a directory'
complete -c tensormount -n $first -a unmount -d 'unmount once everything is saved'
complete -c tensormount -n $first -a info -d 'describe a model on one screen'
complete -c tensormount -n $first -a ls -d 'list the tensors'
complete -c tensormount -n $first -a show -d 'look at the values of one tensor'
complete -c tensormount -n $first -a cat -d 'print tensors and other files of a mount'
complete -c tensormount -n $first -a put -d 'add or replace one tensor'
complete -c tensormount -n $first -a extract -d 'copy tensors out as files'
complete -c tensormount -n $first -a convert -d 'write a .zt, .safetensors, .gguf or folder/'
complete -c tensormount -n $first -a verify -d 'check structure, checksums and content'
complete -c tensormount -n $first -a stats -d 'measure the values, and find NaNs'
complete -c tensormount -n $first -a diff -d 'compare two models of any formats'
complete -c tensormount -n $first -a log -d 'list the earlier states of a zTensor file'
complete -c tensormount -n $first -a revert -d 'go back to an earlier state'
complete -c tensormount -n $first -a commit -d 'add a checkpoint as a new state'
complete -c tensormount -n $first -a compact -d 'drop automatic states and dead bytes'
complete -c tensormount -n $first -a repair -d 'cut a torn file back to its last whole state'

complete -c tensormount -l help -d 'print the usage'
complete -c tensormount -n $first -l version -d 'print the version'
complete -c tensormount -n 'not __tensormount_is unmount log revert repair help' -s o -x -a '(__tensormount_option_list)' -d options
complete -c tensormount -n '__tensormount_is mount' -s f -d 'stay in the foreground'
complete -c tensormount -n '__tensormount_is mount' -s w -d 'mount writable, or fail'
complete -c tensormount -n '__tensormount_is info ls verify stats diff log' -l json -d 'print JSON'
complete -c tensormount -n '__tensormount_is ls' -l fold -d 'print layers that repeat once'
complete -c tensormount -n '__tensormount_is stats' -l bad -d 'only tensors with NaNs or infinities'
complete -c tensormount -n '__tensormount_is commit' -l name -x -d 'keep the new state under this name'
complete -c tensormount -n '__tensormount_is ls' -l tree -d 'indent the paths'
complete -c tensormount -n '__tensormount_is extract' -l npy -d 'write NumPy files'
complete -c tensormount -n '__tensormount_is extract convert' -l force -d 'replace what exists'
complete -c tensormount -n '__tensormount_is convert' -l align -x -a '4096 65536' -d 'align the tensors of a .zt'
complete -c tensormount -n '__tensormount_is convert' -l shard-size -x -d 'cut the weights of a folder anew'
complete -c tensormount -n '__tensormount_is convert commit' -l no-files -d 'leave out the side files'
complete -c tensormount -n '__tensormount_is put' -l dtype -x -a 'f64 f32 f16 bf16 i64 i32 i16 i8 u64 u32 u16 u8 bool complex64 complex128' -d 'the type of the elements'
complete -c tensormount -n '__tensormount_is put' -l shape -x -d 'the dimensions, such as 2,3'
complete -c tensormount -n '__tensormount_is put' -l append -d 'add rows to the tensor'
complete -c tensormount -n '__tensormount_is diff' -l atol -x -d 'count values so close as equal'
complete -c tensormount -n '__tensormount_is diff' -l tensors-only -d 'do not compare attributes or side files'
complete -c tensormount -n '__tensormount_is diff' -l sort -d 'put the largest relative difference first'
complete -c tensormount -n '__tensormount_is diff' -l pair -x -a gguf -d 'pair Hugging Face names with those of llama.cpp'
complete -c tensormount -n '__tensormount_is diff' -l a-options -x -a '(__tensormount_option_list)' -d 'options for A alone'
complete -c tensormount -n '__tensormount_is diff' -l b-options -x -a '(__tensormount_option_list)' -d 'options for B alone'
complete -c tensormount -n '__tensormount_is cat extract convert commit verify stats diff' -l skip-unreadable -d 'succeed though arrays were skipped'

complete -c tensormount -n '__tensormount_is unmount' -f -a '(__tensormount_mounts)'
complete -c tensormount -n '__tensormount_is revert; and __tensormount_has_operands 1' -f -a '(__tensormount_states)'
complete -c tensormount -n '__tensormount_is ls show cat stats; and __tensormount_has_operands 1' -f -a '(__tensormount_tensors)'
complete -c tensormount -n '__tensormount_is extract diff; and __tensormount_has_operands 2' -f -a '(__tensormount_tensors)'
complete -c tensormount -n '__tensormount_is put; and __tensormount_has_operands 1; and not __tensormount_has_operands 2' -f -a '(__tensormount_tensors)'
