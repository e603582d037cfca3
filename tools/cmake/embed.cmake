# Writes OUTPUT, a C++ file in which the function NAME gives the text of FILES.
set(entries "")
foreach(file IN LISTS FILES)
  file(READ ${file} text)
  string(REGEX REPLACE "^.*/include/" "" name ${file})
  string(APPEND entries "      {\"${name}\", R\"mpk_file(${text})mpk_file\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"compiler/embedded.h\"

std::span<const mpk::EmbeddedFile> mpk::${NAME}() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
