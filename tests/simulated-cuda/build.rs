fn main() {
    // It has the PTX compiler fault where only a GPU would.
    println!("cargo::rustc-check-cfg=cfg(simulated_gpu)");
    println!("cargo::rustc-cfg=simulated_gpu");
    // A process that has opened this library by its path then finds it under the driver's name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
}
