//! The instruction set: types, modifiers and opcodes. What these tables lack is refused.

use std::ops::RangeInclusive;

/// Declares an enum whose variants are spelled in PTX as given.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $spelling:pat,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum $name { $($(#[$note])* $variant,)+ }

        impl $name {
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($spelling => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

spelled! {
    /// The type of an instruction or a register.
    Type {
        Pred = "pred",
        B8 = "b8", B16 = "b16", B32 = "b32", B64 = "b64",
        U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64",
        S8 = "s8", S16 = "s16", S32 = "s32", S64 = "s64",
        F16 = "f16", BF16 = "bf16", F16x2 = "f16x2", BF16x2 = "bf16x2", F32 = "f32", F64 = "f64",
    }
}

impl Type {
    /// The bits that a value takes. A predicate is a byte that holds 0 or 1.
    pub fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred | B8 | U8 | S8 => 8,
            B16 | U16 | S16 | F16 | BF16 => 16,
            B32 | U32 | S32 | F16x2 | BF16x2 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits() / 8
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F16x2 | Self::BF16x2 | Self::F32 | Self::F64)
    }

    /// The type of each half, if this is a packed pair.
    pub fn half(self) -> Option<Self> {
        match self {
            Self::F16x2 => Some(Self::F16),
            Self::BF16x2 => Some(Self::BF16),
            _ => None,
        }
    }

    /// The integer type of twice the width.
    pub fn widened(self) -> Option<Self> {
        use Type::*;
        [(U16, U32), (U32, U64), (S16, S32), (S32, S64)].into_iter().find(|pair| pair.0 == self).map(|pair| pair.1)
    }
}

spelled! {
    /// A suffix of an opcode, other than a type.
    Modifier {
        Rn = "rn", Rz = "rz", Rm = "rm", Rp = "rp", Rni = "rni", Rzi = "rzi", Rmi = "rmi", Rpi = "rpi",
        Approximate = "approx" | "full", Ftz = "ftz", NoFtz = "noftz", Sat = "sat", Relu = "relu", KeepNan = "NaN",
        Lo = "lo", Hi = "hi", Wide = "wide", Carry = "cc",
        Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge", Ls = "ls", Hs = "hs",
        Equ = "equ", Neu = "neu", Ltu = "ltu", Leu = "leu", Gtu = "gtu", Geu = "geu", Num = "num", Nan = "nan",
        And = "and", Or = "or", Xor = "xor", Add = "add", Min = "min", Max = "max",
        Inc = "inc", Dec = "dec", Exch = "exch", Cas = "cas",
        Finite = "finite", Infinite = "infinite", Number = "number", NotANumber = "notanumber",
        Normal = "normal", Subnormal = "subnormal",
        Left = "l", Right = "r", Clamp = "clamp", Wrap = "wrap", ShiftAmount = "shiftamt",
        F4e = "f4e", B4e = "b4e", Rc8 = "rc8", Ecl = "ecl", Ecr = "ecr", Rc16 = "rc16",
        Global = "global", Local = "local", Shared = "shared" | "shared::cta", Const = "const",
        Param = "param" | "param::entry" | "param::func", To = "to", V2 = "v2", V4 = "v4",
        Sync = "sync", Arrive = "arrive", Red = "red", Popc = "popc", Warp = "warp",
        Up = "up", Down = "down", Bfly = "bfly", Idx = "idx", All = "all", Any = "any", Uni = "uni", Ballot = "ballot",
        /// Ordering, scope and caching, which mean nothing when one thread runs at a time.
        Hint = "volatile" | "weak" | "relaxed" | "acquire" | "release" | "acq_rel" | "sc" | "aligned"
            | "cta" | "cluster" | "gl" | "gpu" | "sys" | "nc" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt"
            | "L1" | "L2" | "L2::64B" | "L2::128B" | "L2::256B" | "L1::no_allocate"
            | "L1::evict_normal" | "L1::evict_unchanged" | "L1::evict_first" | "L1::evict_last",
    }
}

/// A set of modifiers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Modifiers(u128);

impl Modifiers {
    const fn and(mut self, mut more: &[Modifier]) -> Self {
        while let [first, rest @ ..] = more {
            self.0 |= 1 << *first as u32;
            more = rest;
        }
        self
    }

    pub fn insert(&mut self, modifier: Modifier) {
        *self = self.and(&[modifier]);
    }

    pub fn has(self, modifier: Modifier) -> bool {
        self.0 >> modifier as u32 & 1 != 0
    }
}

spelled! {
    /// An operation.
    Opcode {
        Add = "add", Sub = "sub", Mul = "mul", Mad = "mad", Div = "div", Rem = "rem", Abs = "abs", Neg = "neg",
        Min = "min", Max = "max", AddC = "addc", SubC = "subc", MadC = "madc", Mul24 = "mul24", Mad24 = "mad24",
        Sad = "sad", Dp4a = "dp4a", Dp2a = "dp2a",
        And = "and", Or = "or", Xor = "xor", Not = "not", CNot = "cnot", Lop3 = "lop3",
        Shl = "shl", Shr = "shr", Shf = "shf", Popc = "popc", Clz = "clz", Bfind = "bfind", Brev = "brev",
        Bfe = "bfe", Bfi = "bfi", Bmsk = "bmsk", Szext = "szext", Prmt = "prmt",
        Fma = "fma", Rcp = "rcp", Sqrt = "sqrt", Rsqrt = "rsqrt", Sin = "sin", Cos = "cos", Lg2 = "lg2", Ex2 = "ex2",
        Tanh = "tanh", CopySign = "copysign", TestP = "testp",
        Set = "set", SetP = "setp", SelP = "selp", Slct = "slct", Mov = "mov", Cvt = "cvt",
        Ld = "ld" | "ldu", St = "st", Atom = "atom", Red = "red", Cvta = "cvta", IsSpaceP = "isspacep",
        Bar = "bar" | "barrier", Shfl = "shfl", Vote = "vote", Match = "match", Redux = "redux",
        ActiveMask = "activemask",
        Bra = "bra", Brx = "brx", Ret = "ret", Exit = "exit", Trap = "trap" | "brkpt",
        /// Once parsed, only a call of `vprintf`: the others are inlined.
        Call = "call",
        /// Nothing that a kernel could observe when one thread runs at a time.
        Nop = "membar" | "fence" | "prefetch" | "prefetchu" | "nanosleep" | "pmevent",
    }
}

/// What may follow an opcode.
pub(super) struct Form {
    pub types: usize,
    pub operands: RangeInclusive<usize>,
    pub modifiers: Modifiers,
}

impl Opcode {
    pub fn form(self) -> Form {
        use Modifier as M;
        use Opcode::*;
        const NONE: Modifiers = Modifiers(0);
        const FLOAT: Modifiers = NONE.and(&[M::Rn, M::Rz, M::Rm, M::Rp, M::Ftz, M::Sat]);
        const PRODUCT: Modifiers = FLOAT.and(&[M::Lo, M::Hi, M::Wide, M::Carry]);
        const LOGIC: Modifiers = NONE.and(&[M::And, M::Or, M::Xor]);
        const COMPARISON: Modifiers = LOGIC
            .and(&[M::Eq, M::Ne, M::Lt, M::Le, M::Gt, M::Ge, M::Lo, M::Ls, M::Hi, M::Hs, M::Ftz])
            .and(&[M::Equ, M::Neu, M::Ltu, M::Leu, M::Gtu, M::Geu, M::Num, M::Nan]);
        const SPACE: Modifiers = NONE.and(&[M::Global, M::Local, M::Shared, M::Const, M::Param, M::Hint]);
        const ATOMIC: Modifiers = SPACE.and(&[M::And, M::Or, M::Xor, M::Add, M::Min, M::Max, M::Inc, M::Dec, M::NoFtz]);

        let (types, operands, modifiers) = match self {
            Add | Sub => (1, 3..=3, FLOAT.and(&[M::Carry])),
            AddC | SubC => (1, 3..=3, NONE.and(&[M::Carry])),
            Mul | Mul24 => (1, 3..=3, PRODUCT),
            Mad | MadC | Mad24 => (1, 4..=4, PRODUCT),
            Fma => (1, 4..=4, FLOAT.and(&[M::Relu])),
            Div => (1, 3..=3, FLOAT.and(&[M::Approximate])),
            Rcp | Sqrt => (1, 2..=2, FLOAT.and(&[M::Approximate])),
            Rsqrt | Sin | Cos | Lg2 | Ex2 | Tanh => (1, 2..=2, NONE.and(&[M::Approximate, M::Ftz])),
            Abs | Neg => (1, 2..=2, NONE.and(&[M::Ftz])),
            Min | Max => (1, 3..=3, NONE.and(&[M::Ftz, M::KeepNan, M::Relu])),
            Not | CNot | Popc | Clz | Brev | Mov => (1, 2..=2, NONE),
            Rem | And | Or | Xor | Shl | Shr | CopySign => (1, 3..=3, NONE),
            Sad | Bfe | SelP => (1, 4..=4, NONE),
            Lop3 | Bfi => (1, 5..=5, NONE),
            Dp4a => (2, 4..=4, NONE),
            Dp2a => (2, 4..=4, NONE.and(&[M::Lo, M::Hi])),
            Shf => (1, 4..=4, NONE.and(&[M::Left, M::Right, M::Clamp, M::Wrap])),
            Bfind => (1, 2..=2, NONE.and(&[M::ShiftAmount])),
            Bmsk | Szext => (1, 3..=3, NONE.and(&[M::Clamp, M::Wrap])),
            Prmt => (1, 4..=4, NONE.and(&[M::F4e, M::B4e, M::Rc8, M::Ecl, M::Ecr, M::Rc16])),
            TestP => (1, 2..=2, NONE.and(&[M::Finite, M::Infinite, M::Number, M::NotANumber, M::Normal, M::Subnormal])),
            Set => (2, 3..=4, COMPARISON),
            SetP => (1, 3..=4, COMPARISON),
            Slct => (2, 4..=4, NONE.and(&[M::Ftz])),
            Cvt => (2, 2..=3, FLOAT.and(&[M::Rni, M::Rzi, M::Rmi, M::Rpi, M::Relu])),
            Ld | St => (1, 2..=2, SPACE.and(&[M::V2, M::V4])),
            Atom => (1, 3..=4, ATOMIC.and(&[M::Exch, M::Cas])),
            Red => (1, 2..=2, ATOMIC),
            Cvta => (1, 2..=2, SPACE.and(&[M::To])),
            IsSpaceP => (0, 2..=2, SPACE),
            Bar => (0, 1..=4, LOGIC.and(&[M::Sync, M::Arrive, M::Red, M::Popc, M::Warp, M::Hint])),
            Shfl => (1, 5..=5, NONE.and(&[M::Sync, M::Up, M::Down, M::Bfly, M::Idx])),
            Vote => (1, 3..=3, NONE.and(&[M::Sync, M::All, M::Any, M::Uni, M::Ballot])),
            Match => (1, 3..=3, NONE.and(&[M::Sync, M::All, M::Any])),
            Redux => (1, 3..=3, LOGIC.and(&[M::Sync, M::Add, M::Min, M::Max])),
            ActiveMask => (1, 1..=1, NONE),
            Bra => (0, 1..=1, NONE.and(&[M::Uni])),
            Brx => (0, 2..=2, NONE.and(&[M::Idx, M::Uni])),
            Ret | Exit | Trap | Call => (0, 0..=0, NONE.and(&[M::Uni])),
            Nop => (0, 0..=1, SPACE),
        };
        Form { types, operands, modifiers }
    }

    /// Whether it may write memory, or go anywhere but on or to a known label.
    pub fn has_effect(self) -> bool {
        matches!(self, Self::St | Self::Atom | Self::Red | Self::Call | Self::Brx | Self::Exit | Self::Trap)
    }

    /// Whether a thread stops here until others have caught up.
    pub fn waits(self) -> bool {
        matches!(self, Self::Bar | Self::Shfl | Self::Vote | Self::Match | Self::Redux | Self::ActiveMask)
    }
}

spelled! {
    /// A special register. The first four have the components `x`, `y` and `z`.
    Special {
        Thread = "%tid", BlockExtent = "%ntid", Block = "%ctaid", GridExtent = "%nctaid",
        Lane = "%laneid", Warp = "%warpid", WarpSize = "WARP_SZ",
        LaneEq = "%lanemask_eq", LaneLt = "%lanemask_lt", LaneLe = "%lanemask_le",
        LaneGt = "%lanemask_gt", LaneGe = "%lanemask_ge",
        DynamicSharedBytes = "%dynamic_smem_size", SharedBytes = "%total_smem_size",
    }
}
