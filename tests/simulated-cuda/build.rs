fn main() {
    // A process that has opened this library by its path then finds it under the driver's name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
}
