from scripts.reference import FOLDER, pages

FOLDER.mkdir(exist_ok=True)
written = pages()
for old in FOLDER.glob("*.md"):
    old.unlink()
for name, text in written.items():
    (FOLDER / name).write_text(text, encoding="utf-8")
