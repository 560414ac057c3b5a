tensormount-remote(7)

# NAME

tensormount-remote - models on web servers, in S3 and on the Hugging Face hub

# SYNOPSIS

*http*[*s*]*://*_HOST_/_FILE_++
*s3://*_BUCKET_[/_KEY_]++
*hf://*[*datasets/*|*spaces/*|*kernels/*]_OWNER_/_REPOSITORY_[*@*_REVISION_][/_PATH_]++
*hf://buckets/*_OWNER_/_BUCKET_[/_PATH_]

# DESCRIPTION

Every command of *tensormount*(1) that reads a SOURCE takes a URL. Opening one
fetches its headers, and reading a tensor fetches that tensor into a cache on
disk.

```
$ tensormount hf://distilbert/distilgpt2 mnt
$ ls mnt/model.safetensors | wc -l
82
$ tensormount ls s3://bucket/run7/model.safetensors.index.json
$ tensormount -o overlay=edits.zt https://example.org/model.gguf mnt
```

A remote source is never written; *-o overlay* keeps changes in a local file.
Shards and external data are looked for beside the URL.

An S3 prefix, a repository and a folder in a repository are mirrored as a local
directory is, except that tensor files are told by their names alone. Each
folder is listed when it is first entered.

URLs need libcurl 7.78 or later. It is loaded only for a URL, since linking it
would triple the processor time that a local mount takes to start. The build
option *-Dremote=disabled* leaves URLs out.

# SERVICES

Credentials go only to the scheme, host and port that they are meant for, also
after a redirect. Messages and _/proc/mounts_ show a URL without its user,
password and query. Certificates are always verified, and a redirect from https
to http is refused.

## HTTP

The user and password come from the URL or from _~/.netrc_. The URL's query is
also sent for the files beside it.

A file is downloaded whole when it is opened, with a warning, if its server
ignores *Range*, or gives neither a strong ETag nor a time that would show a
change. That file must fit in *cache_dir_size*.

## S3

Requests are signed with Signature Version 4 if there are keys, and go unsigned
otherwise. A variable wins over the profile's setting.

[[ *Variable*
:[ *In the profile*
:[ *Default*
|  AWS_ACCESS_KEY_ID
:  aws_access_key_id
:  unsigned
|  AWS_SECRET_ACCESS_KEY
:  aws_secret_access_key
:  none
|  AWS_SECURITY_TOKEN, AWS_SESSION_TOKEN
:  aws_security_token, aws_session_token
:  none
|  AWS_REGION, AWS_DEFAULT_REGION
:  region
:  us-east-1
|  AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL
:  services, endpoint_url
:  Amazon
|  AWS_CA_BUNDLE
:  ca_bundle
:  as for HTTP
|  AWS_USE_FIPS_ENDPOINT
:  use_fips_endpoint
:  false
|  AWS_USE_DUALSTACK_ENDPOINT
:  use_dualstack_endpoint
:  false

*AWS_PROFILE* picks the profile, from *AWS_SHARED_CREDENTIALS_FILE*
(_~/.aws/credentials_) and *AWS_CONFIG_FILE* (_~/.aws/config_).
*AWS_NO_SIGN_REQUEST=YES* leaves the keys unused, and
*AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true* the endpoints.

An endpoint, such as that of MinIO, R2 or Google Cloud Storage, is addressed as
_ENDPOINT_/_BUCKET_/_KEY_, or with the bucket in the host's name if the profile
has *addressing_style = virtual* under *s3*. If the server says that the bucket
is in another region, the request is signed anew for that region.

Keys come from the first of these sources that is configured. If that one fails,
so does the request: no other keys are tried.

[[ *Source*
:[ *Keys come from*
|  AWS_ACCESS_KEY_ID
:  the environment
|  a role, SSO or web identity
:  the AWS CLI
|  keys in the credentials file
:  that file
|  login_session
:  the AWS CLI
|  credential_process
:  that command
|  keys in the config file
:  that file

The AWS CLI must be version 2, and in *PATH*. It is run as *aws configure
export-credentials*, with the metadata services of instances and containers
turned off, and tensormount never asks them itself. A *credential_process* is split into
words as by a shell, but nothing is expanded. Either program has 2 minutes, and
may prompt on the terminal only at the start. It is run outside the daemon's
sandbox, by a process named *tensormount-key* that runs nothing else and ends
with the daemon.

A program's keys are renewed from 10 minutes before they expire, while reads go
on. When the server refuses keys, the program is run or the file is read again,
and the request is repeated if the keys have changed. Keys in the environment
cannot be renewed, so a long job should use a profile.

An object is left out, with a warning, if its name cannot be a file name or is
also the name of a folder.

## The Hugging Face hub

_REVISION_ is a branch, a tag, a commit or *refs/pr/*_N_, and *main* by default.
Write any other slash in it as *%2F*. It is turned into a commit at the start,
and every file of the mount comes from that commit. Given a whole commit hash,
what is cached can be read with no network. A bucket has no revisions, and its
files are pinned as on any server.

A link to a repository, folder or file on huggingface.co, hf.co or
*HF_ENDPOINT* means the same as its *hf://* form, and its query is dropped. These
name one file:

```
hf://distilbert/distilgpt2@main/model.safetensors
https://huggingface.co/distilbert/distilgpt2/blob/main/model.safetensors
hf://distilbert/distilgpt2/blob/main/model.safetensors
```

The last form, also with *tree* or *resolve*, is a plain path if the repository
has a folder of that name.

[[ *Variable*
:[ *Meaning*
|  HF_TOKEN
:  the token
|  HF_TOKEN_PATH
:  otherwise its file; by default HF_HOME/token
|  HF_HOME
:  by default ~/.cache/huggingface
|  HF_HUB_DISABLE_IMPLICIT_TOKEN=1
:  no token is sent
|  HF_ENDPOINT
:  another hub
|  HF_HUB_OFFLINE=1, TRANSFORMERS_OFFLINE=1
:  no request is made

Files that huggingface_hub has downloaded are not fetched again; see *tensormount-folders*(7).
Offline, only those and the disk cache described below are read. A revision then means the commit
that huggingface_hub has for it, or else the one that it had when it was last opened. A folder
that was never listed online has just the files that were downloaded.

The hub limits how often it may be asked for a file's signed address, so all
reads of a file share one address. It is asked for again only when it expires.

# WHAT IS FETCHED

Data comes in blocks of 64 KiB. Opening a safetensors file takes one or two
requests, and a zTensor file up to three. The hub adds one for the commit and
one for each redirect. Up to 12 shards of an index are opened at a time.

For a program that reads sequentially, the read-ahead is four times what it has
read so far, in up to 24 parallel requests, and stops at the end of the tensor.
Once the program has read three neighbouring tensors in the file's order, the
read-ahead goes on into the next ones, so that small tensors share requests.

Half of *-o cache*, at least 16M and at most 256M, buffers fetched data. With the
default, a request is under 3 MiB, and readers share 56 MiB of read-ahead.
*bytes_fetched* in _.meta/counters.json_ counts the files' bytes that came over
the network.

Each open file keeps some 600 bytes and its address in the same memory. When
they fill three quarters of it, opening another fails.

Part of a tensor is served without fetching the rest, and so before its digest
or CRC can be checked. The read that completes a tensor waits for the check, as
does a read out of order once all of the tensor is cached. Where one checksum
covers more than the tensor (a PyTorch storage that several share, a zTensor
shard whose parts have no digests), that read fetches all that it covers.

These cost more at opening:

[[ *File*
:[ *Cost*
|  inside gzip or zstd
:  all of it, since its size is known only at its end
|  HDF5
:  all of it, and a temporary copy for libhdf5
|  PyTorch, npz
:  a block for each tensor, in parallel
|  ONNX without external data
:  a block for each tensor, one after another

# CHANGES AND FAILURES

A file is pinned when it is opened: to the hub's commit, or else to its size and
its ETag or time. An answer from any other version is dropped, so a read gives
the old bytes or EIO. Mount again to get the new ones. A file that cannot be
pinned is read from a copy that came in one answer. Times, and the ETags of
nginx, count whole seconds, so opening a file that was written in the current
second waits for the next second.

A lost connection, a stall, and the statuses 408, 429 and 5xx are retried after
pauses that double from 0.25 s to 8 s. A body that is cut short is resumed, and
each block that arrives resets the count of retries. *Retry-After* holds back
all requests. A 429
whose *RateLimit* header reports a used-up quota, as the hub's does, is repeated
when the quota is reset. A wait of 5 seconds or more is logged; if the server
asks for more than 10 minutes, the read fails at once.

When the retries are used up the read gives EIO, and the log says why. The next
read tries again. While a server stalls, what has been listed or cached stays
available and the mount can be unmounted. A signal ends a read or a listing that
has waited for a second, whether for a server, a quota or new keys.

# THE DISK CACHE

*cache_dir=*_DIR_
	Where it is kept, in the subdirectory *blocks-*_UID_, which only its
	owner can enter. The default is *$XDG_CACHE_HOME*_/tensormount_, or
	_~/.cache/tensormount_.

*cache_dir_size=*_SIZE_
	Its bound, 10G by default. Beyond that the least recently used data is
	deleted, 4 MiB at a time. A whole download that is deleted keeps its
	disk space until its mount ends.

Any number of mounts and commands can share it, and it may be deleted at any
time. Blocks are filed under the URL and the pinned version, so a second mount
of an unchanged file makes one request and fetches no data. The blocks of a file
are deleted when it is closed if it has neither a strong ETag nor a time that is
earlier than the server's clock.

Each block has a checksum, so what a crash has torn is fetched again. On a full
disk, reads go on from memory after one warning.

# ENVIRONMENT

*TENSORMOUNT_TIMEOUT*
	Seconds without progress after which a request has stalled. Default 20.

*TENSORMOUNT_RETRIES*
	How often a request is repeated. Default 5.

*http_proxy*, *https_proxy*, *all_proxy*, *no_proxy*
	As for *curl*(1).

*CURL_CA_BUNDLE*, *SSL_CERT_FILE*, *REQUESTS_CA_BUNDLE*, *SSL_CERT_DIR*
	The certificates to trust. Of the three files, the first that is set
	counts.

# SPEED

*./dev bench remote* streams a tensor of 512 MiB from a server on loopback that
waits 30 ms before each answer and sends 25 MB/s on each connection. These are
medians of three rounds from an empty cache, on the machine of
*tensormount-performance*(7):

[[ *Reader*
:] *MB/s*
:] *Times curl*
|  one curl
:  24.9
:  1.0
|  tensormount
:  362.6
:  14.5
|  rclone mount
:  24.8
:  1.0
|  rclone mount, with 16 streams of 4 MiB
:  301.2
:  12.1

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-performance*(7)
