//! Pins the ABI. `tests/c/abi.txt` may only grow: after adding to the header, run with `SPINAL_UPDATE_ABI=1`.

use std::fmt::Write;
use std::process::Command;

use crate::c::{build, compiler, libraries, scratch};
use crate::common::{root, succeed};

/// The header's own declarations and DLPack's, without comments.
fn header() -> String {
    let text = std::fs::read_to_string(root().join("include/spinal.h")).unwrap();
    text.lines().map(|line| line.split("//").next().unwrap().trim_end().to_owned() + "\n").collect()
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn last_word(text: &str) -> &str {
    text.rsplit(|character| !is_word(character)).next().unwrap()
}

/// Every declaration outside a struct, on one line.
fn declarations() -> Vec<String> {
    let header = header();
    let code = header.lines().filter(|line| !line.starts_with('#') && !["extern \"C\" {", "}"].contains(line));
    let (mut declarations, mut current) = (Vec::new(), String::new());
    for line in code {
        current += &format!(" {}", line.trim());
        if line.ends_with(';') && current.matches('{').count() == current.matches('}').count() {
            declarations.push(std::mem::take(&mut current).trim().to_owned());
        }
    }
    declarations
}

/// Each function's name, result and parameters.
fn functions() -> Vec<(String, String, Vec<String>)> {
    let function = |declaration: String| {
        let (front, parameters) = declaration.strip_suffix(");").unwrap().split_once('(').unwrap();
        let name = last_word(front);
        let parameters = parameters.split(", ").filter(|&parameter| parameter != "void");
        let types = parameters.map(|parameter| parameter.trim_end_matches(is_word).trim().replace("struct ", ""));
        (name.into(), front.strip_suffix(name).unwrap().trim().into(), types.collect())
    };
    declarations().into_iter().filter(|declaration| !declaration.starts_with("typedef")).map(function).collect()
}

fn run(name: &str, body: &str) -> String {
    let source = scratch(name).join(format!("{name}.c"));
    let opening = "#define SPINAL_OWN_DLPACK\n#include <stdio.h>\n#include <spinal.h>\nint main(void) {\n";
    std::fs::write(&source, format!("{opening}{body}return 0;\n}}\n")).unwrap();
    succeed(&mut Command::new(build(&source)))
}

#[test]
fn every_symbol_number_and_layout_is_pinned() {
    let (mut abi, mut body) = (String::new(), String::new());
    for (name, result, parameters) in functions() {
        writeln!(abi, "{name}({}) -> {result}", parameters.join(", ")).unwrap();
    }
    for constant in header().lines().filter_map(|line| line.strip_prefix("#define ")) {
        if constant.contains(' ') && !constant.starts_with("SPINAL_VERSION") {
            writeln!(abi, "{constant}").unwrap();
        }
    }
    for declaration in declarations().iter().filter(|declaration| declaration.starts_with("typedef")) {
        let (Some((_, rest)), true) = (declaration.split_once('{'), declaration.starts_with("typedef struct")) else {
            writeln!(abi, "{declaration}").unwrap();
            continue;
        };
        let (fields, name) = rest.trim_end_matches(';').split_once("} ").unwrap();
        let mut sizes = Vec::new();
        for field in
            fields.split(';').map(|field| field.trim().replace("struct ", "")).filter(|field| !field.is_empty())
        {
            let member = last_word(field.split(')').next().unwrap());
            writeln!(body, r#"printf("{name} at %zu: {field}\n", offsetof({name}, {member}));"#).unwrap();
            sizes.push(format!("sizeof((({name} *)0)->{member})"));
        }
        // A later field could hide in padding, where `struct_size` would not show it.
        writeln!(body, r#"_Static_assert({} == sizeof({name}), "{name} has padding");"#, sizes.join(" + ")).unwrap();
        writeln!(body, r#"printf("{name} takes %zu\n", sizeof({name}));"#).unwrap();
    }
    abi += &run("layout", &body);

    let path = root().join("tests/c/abi.txt");
    if std::env::var_os("SPINAL_UPDATE_ABI").is_some() {
        std::fs::write(&path, &abi).unwrap();
    }
    let pinned = std::fs::read_to_string(path).unwrap();
    let lacks = |text: &str, other: &str| -> Vec<String> {
        other.lines().filter(|&line| !text.lines().any(|own| own == line)).map(String::from).collect()
    };
    assert_eq!(lacks(&abi, &pinned), [""; 0], "these are gone, or have changed");
    assert_eq!(lacks(&pinned, &abi), [""; 0], "these are new, and not yet pinned");
}

#[test]
fn the_library_exports_the_header_and_nothing_else() {
    let listing = succeed(Command::new("nm").args(["-D", "--defined-only"]).arg(libraries().join("libspinal.so")));
    let mut exported: Vec<_> = listing.lines().map(last_word).collect();
    let mut declared: Vec<_> = functions().into_iter().map(|function| function.0).collect();
    // ONNX Runtime looks for this one by name.
    declared.push("RegisterCustomOps".into());
    exported.sort_unstable();
    declared.sort_unstable();
    assert_eq!(exported, declared);
}

#[test]
fn statuses_have_the_same_numbers_in_rust_and_c() {
    use spinal::Status::*;
    let statuses = [
        InvalidArgument,
        Io,
        InvalidFile,
        Unsupported,
        LimitExceeded,
        NotFound,
        TensorMismatch,
        Unbound,
        NotReady,
        Busy,
        TickFailed,
        Faulted,
        NoDevice,
        Internal,
        NonFinite,
        OutOfBounds,
        Stale,
        DeadlineMissed,
        Paused,
        Expired,
        Timeout,
        TraceMismatch,
        PermissionDenied,
        DeviceFault,
        NotAllowed,
    ];
    let names =
        run("statuses", &statuses.map(|status| format!("puts(spinal_status_name({}));\n", status as i32)).concat());
    for (status, name) in statuses.iter().zip(names.lines()) {
        let name = name.strip_prefix("SPINAL_").unwrap().trim_end_matches("_ERROR").replace('_', "");
        assert_eq!(name, format!("{status:?}").to_uppercase());
    }
}

#[test]
fn every_function_survives_null() {
    let mut body = String::new();
    for (name, result, parameters) in functions() {
        let call = format!("{name}({})", vec!["0"; parameters.len()].join(", "));
        if result == "spinal_status" && name != "spinal_set_log_callback" {
            writeln!(body, r#"if ({call} != SPINAL_INVALID_ARGUMENT) puts("{name}");"#).unwrap();
        } else {
            writeln!(body, "{call};").unwrap();
        }
    }
    assert_eq!(run("nulls", &body), "");
}

#[test]
fn the_header_is_c99_and_cpp11_with_any_dlpack() {
    let (folder, header) = (scratch("header"), header());
    let own =
        &header[header.find("typedef enum { kDLCPU").unwrap()..header.find("} DLManagedTensorVersioned;").unwrap()];
    let (basic, managed) = own.split_once("#endif").unwrap();
    // Version 1.0 gives the managed tensor no typedef, and those before it lack the struct.
    let managed = managed.replace("#ifndef", "#define").replace("typedef struct DLManaged", "struct DLManaged") + "};";
    let source = folder.join("uses.c");
    std::fs::write(&source, "#include <spinal.h>\n#if !defined(DLPACK_DLPACK_H_) != !THEIRS\n#error\n#endif\n")
        .unwrap();
    for (theirs, flag) in [("", "-DSPINAL_OWN_DLPACK"), (basic, "-DTHEIRS"), (&format!("{basic}{managed}"), "-DTHEIRS")]
    {
        std::fs::create_dir_all(folder.join("dlpack")).unwrap();
        std::fs::write(folder.join("dlpack/dlpack.h"), format!("#define DLPACK_DLPACK_H_\n{theirs}\n")).unwrap();
        for (name, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++11"])] {
            succeed(
                compiler(name).args(language).args(["-pedantic", "-fsyntax-only", flag, "-I"]).args([&folder, &source]),
            );
        }
    }
}
