import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { count } from '../format.ts';
import type { DisplayedValue, ValueFormat } from './value-formats.ts';

/** Shows a value of any length, with buttons to copy and download it. `name` is the download's base name. */
export function ValueView({ value, name }: { value: DisplayedValue; name: string }): VNode {
  const [{ format, part, note }, setView] = useState<{ format: ValueFormat; part: number; note?: string }>({
    format: value.formats[0],
    part: 0,
  });
  const { whole, partCount } = format;
  const copyWhole = (): void =>
    setView({
      format,
      part,
      note: whole && copy(whole()) ? 'Copied.' : 'The browser did not allow copying.',
    });
  const turn = (label: string, to: number): VNode => (
    <button
      type="button"
      disabled={to === part || to < 0 || to >= partCount}
      onClick={() => setView({ format, part: to })}
    >
      {label}
    </button>
  );
  return (
    <>
      <div class="tools">
        {value.formats.length > 1 && (
          <span class="choices">
            {value.formats.map((each) => (
              <button
                key={each.label}
                type="button"
                aria-pressed={each === format}
                onClick={() => setView({ format: each, part: 0 })}
              >
                {each.label}
              </button>
            ))}
          </span>
        )}
        <button type="button" disabled={!whole} onClick={copyWhole}>
          Copy
        </button>
        <button type="button" onClick={() => download(value, name)}>
          Download
        </button>
        <span role="status">{note}</span>
      </div>
      <pre key={`${format.label} ${part}`} class={format.label === 'Hex' ? 'hex' : undefined}>
        {format.part(part)}
      </pre>
      {partCount > 1 && (
        <div class="tools">
          {turn('First', 0)}
          {turn('Previous', part - 1)}
          {turn('Next', part + 1)}
          {turn('Last', partCount - 1)}
          <span>
            Part {count(part + 1)} of {count(partCount)}
          </span>
        </div>
      )}
    </>
  );
}

/** `navigator.clipboard` is missing on a page that came over plain HTTP from another machine. */
function copy(text: string): boolean {
  const fill = (event: ClipboardEvent): void => {
    event.clipboardData?.setData('text/plain', text);
    event.preventDefault();
  };
  document.addEventListener('copy', fill);
  const isCopied = document.execCommand('copy');
  document.removeEventListener('copy', fill);
  return isCopied;
}

function download(value: DisplayedValue, name: string): void {
  const { content, extension } = value.file();
  const link = document.createElement('a');
  link.href = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  link.download = `${name}.${extension}`;
  link.click();
  URL.revokeObjectURL(link.href);
}
