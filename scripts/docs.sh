# shellcheck shell=bash
# Builds the manual's site. Sourced by ./dev.

docs_wheels=(sphinx==9.0.4 myst-parser==5.2.1 breathe==5.1.0 furo==2025.12.19)

run_docs() {
  local folder=build-docs
  pip_unpack docs "${docs_wheels[@]}" || die "could not fetch Sphinx. It needs Python 3.11 with pip, and the network."
  if ! have doxygen; then
    [[ -x ${deps:?}/doxygen/usr/bin/doxygen ]] || apt_unpack "$deps/doxygen" doxygen ||
      die "could not fetch Doxygen with apt-get. Install it."
    doxygen() { LD_LIBRARY_PATH=$(echo "$deps"/doxygen/usr/lib/*-linux-gnu) "$deps/doxygen/usr/bin/doxygen" "$@"; }
  fi
  rm -rf "$folder"
  mkdir "$folder"
  run_python docs/site/pages.py "$folder"
  doxygen docs/site/Doxyfile
  PYTHONPATH=$deps/docs:$PWD/python run_python -m sphinx --quiet --fail-on-warning \
    --conf-dir docs/site --doctree-dir "$folder/doctrees" "$folder/pages" "$folder/site"
  run_python docs/site/check_links.py "$folder/site"
  echo "$folder/site/index.html"
}
