# Writes OUTPUT, a C++ file that holds the text of HEADERS for NVRTC.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  string(REGEX REPLACE "^.*/include/" "" name ${header})
  string(APPEND entries "      {\"${name}\", R\"mpk_header(${text})mpk_header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"compiler/kernel/builder.h\"

std::span<const mpk::EmbeddedHeader> mpk::embedded_headers() {
  static constexpr EmbeddedHeader kHeaders[] = {
${entries}  };
  return kHeaders;
}
")
