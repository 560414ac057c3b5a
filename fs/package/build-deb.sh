#!/usr/bin/env bash
# Packs what a meson build installs as a Debian package, and prints that file's path. It needs
# dpkg-dev, but not root. DEBFULLNAME and DEBEMAIL, if set, name the maintainer.
set -euo pipefail
umask 022

if (($# != 2)); then
	echo "Usage: $0 BUILD_DIRECTORY OUTPUT_DIRECTORY" >&2
	exit 2
fi
build=$(realpath -- "$1")
mkdir -p -- "$2"
output=$(realpath -- "$2")
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/tensormount
mkdir -p "$root/DEBIAN"
cd "$work"

# The programs find each other by relative paths, so the build's own prefix does not matter.
meson install -C "$build" --destdir "$work/staged" --quiet >&2
program=$(find "$work/staged" -path '*/bin/tensormount')
mv "${program%/bin/tensormount}" "$root/usr"
version=$("$root/usr/bin/tensormount" --version)
version=${version#tensormount }

if [[ ! -f $root/usr/share/man/man1/tensormount.1 ]]; then
	echo "$0: the build has no manual; install scdoc and set it up again" >&2
	exit 1
fi
find "$root/usr/share/man" -type f -exec gzip -9n {} +
# Debian's zsh looks in site-functions only under /usr/local.
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
install -D -m 644 "$top/LICENSE" "$root/usr/share/doc/tensormount/copyright"
gzip -9n <"$top/README.md" >"$root/usr/share/doc/tensormount/README.md.gz"
mapfile -t programs < <(find "$root/usr" -type f -name 'tensormount*' -perm -u+x)
strip --remove-section=.comment --remove-section=.note "${programs[@]}"

echo 'Source: tensormount' >debian/control
libraries=$(dpkg-shlibdeps -O --warnings=0 "${programs[@]}")
architecture=$(dpkg --print-architecture)
# libzstd is linked statically, so a fix to it means building this package again.
# shellcheck disable=SC2016
zstd=$(dpkg-query -W -f '${source:Package} (= ${source:Version})' libzstd-dev)
# libblosc, liblz4, libpng and libcurl are loaded only when they are needed, so no program names them.
cat >"$root/DEBIAN/control" <<EOF
Package: tensormount
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The tensormount authors}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f 1)
Depends: fuse3, libblosc1, liblz4-1, libpng16-16, ${libraries#shlibs:Depends=}
Static-Built-Using: $zstd
Recommends: attr, ca-certificates, libcurl4
Section: otherosfs
Priority: optional
Description: mount a model checkpoint as a directory of tensors
 A FUSE filesystem that shows each tensor of a zTensor, safetensors, GGUF,
 PyTorch, NumPy, ONNX, HDF5, Zarr, Orbax, TensorFlow or IDX checkpoint as a file
 of its raw elements, with its type and shape as extended attributes. It also
 lists, extracts, converts, verifies and compares models without mounting them.
EOF
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

package=$output/tensormount_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
