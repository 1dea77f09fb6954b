#!/usr/bin/env bash
# Some tests need programs and data that only the system's packages have. As root on Debian or Ubuntu this
# installs them; elsewhere it says what to install, and lets the other tests run.
set -euo pipefail

missing=()
command -v chromium >/dev/null || missing+=(chromium)
PATH="$PATH:/usr/sbin" command -v pgbouncer >/dev/null || missing+=(pgbouncer)
[[ -f /usr/share/i18n/locales/ja_JP ]] || missing+=(locales)
((${#missing[@]})) || exit 0

if ((EUID == 0)) && command -v apt-get >/dev/null; then
  echo "Installing ${missing[*]} for the tests" >&2
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${missing[@]}"
else
  echo "The tests of the status page, of poolers and of money need: sudo apt-get install ${missing[*]}" >&2
fi
