//! Packs: ustar files whose members are detail blocks, artifacts, and the parts of artifacts.

use tapstone_core::{
    Id,
    recipe::{MAX_RECIPE_BYTES, Recipe},
};

use crate::{error::Error, file_reader::FileReader};

pub(crate) const BLOCK: u64 = 512;
/// Larger artifacts are cut into chunks. Smaller ones repeat within a frame, where zstd finds them.
pub const MAX_UNCHUNKED_BYTES: u64 = 32 << 10;
pub(crate) const TRAILER: [u8; 1024] = [0; 1024];
/// The largest member that is read into memory. tapstone writes much smaller ones.
const MAX_READ_BYTES: u64 = 64 << 20;

/// The kind of a pack member, which the folder in its name gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum MemberKind {
    Block,
    Artifact,
    Chunk,
    /// A recipe is named by the hash of the artifact that it describes. Every other kind is named by its own hash.
    Recipe,
    /// The names of the packs that were gathered into this one.
    Merged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub kind: MemberKind,
    pub id: Id,
    pub size: u64,
}

/// A member of a pack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackMember {
    pub header: Header,
    /// The offset at which the member's header starts.
    pub offset: u64,
}

impl MemberKind {
    const ALL: [Self; 5] = [Self::Block, Self::Artifact, Self::Chunk, Self::Recipe, Self::Merged];

    fn folder(self) -> &'static [u8; 7] {
        match self {
            Self::Block => b"detail/",
            Self::Artifact => b"sha256/",
            Self::Chunk => b"chunks/",
            Self::Recipe => b"recipe/",
            Self::Merged => b"merged/",
        }
    }
}

impl Header {
    pub fn encode(self) -> [u8; BLOCK as usize] {
        fn octal(field: &mut [u8], value: u64) {
            field.iter_mut().rev().enumerate().for_each(|(n, digit)| *digit = b'0' + (value >> (3 * n) & 7) as u8);
        }
        let mut block = [0; BLOCK as usize];
        block[..7].copy_from_slice(self.kind.folder());
        block[7..71].copy_from_slice(const_hex::Buffer::<32>::new().format(&self.id.0).as_bytes());
        block[100..157].copy_from_slice(b"0000600\x000000000\x000000000\x0000000000000\x0000000000000\0        0");
        block[257..265].copy_from_slice(b"ustar\x0000");
        octal(&mut block[124..135], self.size);
        let checksum = block[..265].iter().map(|&byte| u32::from(byte)).sum::<u32>();
        octal(&mut block[148..155], checksum.into());
        block[155] = 0;
        block
    }

    /// Returns `None` unless `block` is exactly what [`Self::encode`] writes.
    fn decode(block: &[u8; BLOCK as usize]) -> Option<Self> {
        let kind = MemberKind::ALL.into_iter().find(|kind| block.starts_with(kind.folder()))?;
        let id = Id::from_hex(str::from_utf8(&block[7..71]).ok()?)?;
        let size = u64::from_str_radix(str::from_utf8(&block[124..135]).ok()?, 8).ok()?;
        Some(Self { kind, id, size }).filter(|header| header.encode() == *block)
    }

    /// Returns the bytes that the member takes up, header and padding included.
    pub fn footprint(self) -> u64 {
        BLOCK + self.size.next_multiple_of(BLOCK)
    }

    pub fn padding(self) -> &'static [u8] {
        &TRAILER[..(self.size.wrapping_neg() % BLOCK) as usize]
    }

    /// Returns whether `content` has this header's hash. A recipe can only be checked for being well formed.
    pub fn fits(self, content: &[u8]) -> bool {
        if self.kind == MemberKind::Recipe { Recipe::read(content).is_some() } else { Id::of(content) == self.id }
    }
}

impl PackMember {
    pub fn end(self) -> u64 {
        self.offset + self.header.footprint()
    }
}

/// Appends the end of a pack that belongs to no run: the list of the packs that it replaces, and the trailer.
pub(crate) fn close_as_gathered(pack: &mut Vec<u8>, list: &str) {
    add_member(pack, MemberKind::Merged, Id::of(list.as_bytes()), list.as_bytes());
    pack.extend(TRAILER);
}

/// Returns the packs that the list in a gathered pack names.
pub(crate) fn names_in(list: &[u8]) -> Vec<crate::PackName> {
    String::from_utf8_lossy(list).lines().filter_map(|line| line.parse().ok()).collect()
}

/// Appends a whole member to `pack`.
pub(crate) fn add_member(pack: &mut Vec<u8>, kind: MemberKind, id: Id, content: &[u8]) {
    let header = Header { kind, id, size: content.len() as u64 };
    pack.extend_from_slice(&header.encode());
    pack.extend_from_slice(content);
    pack.extend_from_slice(header.padding());
}

/// Methods that read the file as a pack.
impl FileReader {
    /// Returns the member that starts at `offset`, if there is one and it is complete.
    pub fn member_at(&mut self, offset: u64) -> Result<Option<PackMember>, Error> {
        let header = self.bytes_at(offset, BLOCK)?.first_chunk().and_then(Header::decode);
        Ok(header.map(|header| PackMember { header, offset }).filter(|member| member.end() <= self.len))
    }

    /// Returns the member at `offset` or, if the bytes there are damaged, the first one after them.
    pub fn next_member(&mut self, mut offset: u64) -> Result<Option<PackMember>, Error> {
        let first = offset;
        while offset < self.len {
            if let Some(header) = self.bytes_at(offset, BLOCK)?.first_chunk().and_then(Header::decode) {
                self.has_damage |= offset != first;
                return Ok(Some(PackMember { header, offset }).filter(|member| member.end() <= self.len));
            }
            let frame_end = self.frame_at(offset).map_or(u64::MAX, |frame| frame.plain_start + frame.plain_len);
            offset = frame_end.min(offset + BLOCK);
        }
        Ok(None)
    }

    /// Calls `visit` for each member from `offset` on, and returns the offset after the last.
    pub fn each_member(
        &mut self,
        mut offset: u64,
        mut visit: impl FnMut(&mut Self, PackMember) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        while let Some(member) = self.next_member(offset)? {
            visit(self, member)?;
            offset = member.end();
        }
        Ok(offset)
    }

    /// Fails unless this is a closed pack in which each member has the hash in its name, or is a well-formed recipe.
    pub fn check_members(&mut self) -> Result<(), Error> {
        let end = self.each_member(0, Self::check_member)?;
        self.require_end_at(end)
    }

    /// Fails unless the member's content and the padding after it are as they were written.
    pub fn check_member(&mut self, member: PackMember) -> Result<(), Error> {
        self.verified_content_of(member)?;
        let padding = member.header.padding();
        if self.bytes_at(member.end() - padding.len() as u64, padding.len() as u64)? != padding {
            return Err(Error::damaged(&self.path, format!("the padding after {} is not zeros", member.header.id)));
        }
        Ok(())
    }

    /// Returns whether the pack's trailer, and nothing else, follows `offset`.
    pub fn ends_at(&mut self, offset: u64) -> Result<bool, Error> {
        Ok(self.bytes_at(offset, 2 * TRAILER.len() as u64)? == TRAILER)
    }

    pub fn require_end_at(&mut self, offset: u64) -> Result<(), Error> {
        match self.ends_at(offset)? {
            true if self.has_damage => Err(Error::damaged(&self.path, "some of it cannot be read")),
            true => Ok(()),
            false => Err(Error::damaged(&self.path, format!("byte {offset} starts neither an artifact nor the end"))),
        }
    }

    /// Returns a member's content without checking its hash.
    pub fn content_of(&mut self, PackMember { header, offset }: PackMember) -> Result<Vec<u8>, Error> {
        let limit = if header.kind == MemberKind::Recipe { MAX_RECIPE_BYTES } else { MAX_READ_BYTES };
        if header.size > limit {
            let problem = format!("{} is over the limit of {} MiB for a member", header.id, limit >> 20);
            return Err(Error::damaged(&self.path, problem));
        }
        self.bytes_at(offset + BLOCK, header.size)
    }

    pub fn verified_content_of(&mut self, member: PackMember) -> Result<Vec<u8>, Error> {
        let content = self.content_of(member)?;
        if member.header.fits(&content) { Ok(content) } else { Err(Error::Altered(member.header.id)) }
    }

    pub fn recipe(&mut self, member: PackMember) -> Result<Recipe, Error> {
        Recipe::read(&self.content_of(member)?).ok_or(Error::Altered(member.header.id))
    }

    /// Returns the length of the content that `member` holds or, for a recipe, describes.
    pub fn artifact_len(&mut self, member: PackMember) -> Result<u64, Error> {
        if member.header.kind != MemberKind::Recipe {
            return Ok(member.header.size);
        }
        let start = self.bytes_at(member.offset + BLOCK, 20)?;
        let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        // Damage is reported when somebody reads the artifact.
        Ok(String::from_utf8_lossy(first_line).parse().unwrap_or(member.header.size))
    }
}
