#!/bin/sh
# Installs the Debian packages named, without starting their services now or at the next boot.
set -eu

# Debian asks this file before it starts a service, and 101 means no.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
  trap 'rm -f "$policy"' EXIT
  trap 'exit 130' INT TERM
  printf '#!/bin/sh\nexit 101\n' >"$policy"
  chmod +x "$policy"
fi

had_epmd=$(command -v epmd || true)
set -x
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
set +x

[ -n "$had_epmd" ] || set -- "$@" epmd.socket epmd
for unit in "$@"; do
  # Not every package has a service, nor every machine systemd.
  systemctl disable --now "$unit" 2>/dev/null || update-rc.d "$unit" disable 2>/dev/null || true
done
