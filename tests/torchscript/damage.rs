//! Archives that torch would never write.

use spinal::{Error, Instance, Pipeline, Status};

use crate::archive::Archive;
use crate::common::assert_refused;
use crate::{fixture, native};

const MODULE: &[u8] = b"\x80\x02c__torch__\nPolicy\n)\x81}b.";

/// On a stack as small as musl's, which must be enough for anything.
fn load(archive: &Archive) -> Result<Pipeline, Error> {
    let bytes = archive.bytes();
    let load = move || native().shape("x", &[3, 4]).load_from_memory(&[("policy.pt", &bytes)]);
    std::thread::Builder::new().stack_size(128 << 10).spawn(load).unwrap().join().unwrap()
}

fn module(pickle: &[u8], body: &str) -> Archive {
    let body = body.replace('\n', "\n    ");
    let code =
        format!("class Policy(Module):\n  def forward(self: __torch__.Policy, x: Tensor) -> Tensor:\n    {body}\n");
    let files = [("data.pkl", pickle), ("constants.pkl", b"\x80\x02)."), ("code/__torch__.py", code.as_bytes())];
    Archive(files.map(|(name, data)| (name.into(), data.into())).into())
}

#[test]
fn a_pickle_is_only_data() {
    assert!(load(&module(MODULE, "return x")).is_ok());
    let vast = [&b"\x80\x02"[..], &b"N".repeat(1_000_001)].concat();
    let deep = [&b"\x80\x02)"[..], &b"\x85".repeat(500_000), b"."].concat();
    for (pickle, status, words) in [
        (&b"\x80\x02cos\nsystem\nX\x04\0\0\0true\x85R."[..], Status::Unsupported, "it names 'os.system'"),
        (b"\x80\x02X\xff\xff\xff\x7f", Status::InvalidFile, "ends early"),
        (b"\x80\x02h\x07.", Status::InvalidFile, "recalls nothing"),
        (b"\x80\x02]q\0h\0a.", Status::InvalidFile, "holds no module"),
        (&deep, Status::InvalidFile, "holds no module"),
        (&vast, Status::LimitExceeded, "1000000 instructions"),
    ] {
        assert_refused(load(&module(pickle, "return x")), status, &["data.pkl", words]);
    }
}

#[test]
fn a_program_is_followed_only_within_limits() {
    let brackets = |depth| format!("return {}x{}", "torch.neg(".repeat(depth), ")".repeat(depth));
    assert!(load(&module(MODULE, &brackets(50))).is_ok());
    for (body, words) in [
        ("return (self).forward(x, )", "nest over 200"),
        ("while True:\n  pass\nreturn x", "4000000 steps"),
        ("a = [1]\nfor i in range(64):\n  a = torch.add(a, a)\nreturn x", "4000000 steps"),
        ("return torch.zeros([100000, 100000])", "past the limit"),
        ("a = torch.ones([2000, 2000])\nfor i in range(9):\n  a = torch.mm(a, a)\nreturn a", "billion operations"),
    ] {
        assert_refused(load(&module(MODULE, body)), Status::LimitExceeded, &[words]);
    }
    assert_ne!(load(&module(MODULE, &brackets(100_000))).unwrap_err().status(), Status::Internal);
}

#[test]
fn damaged_archives_are_refused_or_run() {
    let rounds = std::env::var("SPINAL_DAMAGE_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    for name in ["scripted_noisy", "traced_weights", "traced_batched"] {
        let whole = Archive::read(&fixture(name));
        for seed in 0..rounds {
            let (mut archive, mut random) = (whole.clone(), fastrand::Rng::with_seed(seed));
            let structure = archive.0.iter_mut().filter(|file| file.0.ends_with(".pkl") || file.0.ends_with(".py"));
            let data = &mut random.choice(structure.collect::<Vec<_>>()).unwrap().1;
            let (at, from) = (random.usize(..data.len()), random.usize(..data.len()));
            data[at] = data[from];
            match load(&archive) {
                Ok(pipeline) => assert_ne!(Instance::new(&pipeline).unwrap().step(), Err(Status::Internal)),
                Err(error) => assert_ne!(error.status(), Status::Internal, "{name} with seed {seed}: {error}"),
            }
        }
    }
}
