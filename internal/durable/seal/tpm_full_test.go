//go:build full

package seal

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/swtpm"
)

func withTPM(t *testing.T) (Places, *swtpm.TPM) {
	p, chip := places(t), swtpm.Start(t)
	p.TPM = chip.Socket
	return p, chip
}

func TestFullTheKeyOutlivesPowerCutsAndFirmwareUpdates(t *testing.T) {
	p, chip := withTPM(t)
	first := fingerprint(t, SourceTPM, p)
	must.FileNotExists(t, p.HostKeys[0])

	for range 5 { // more than the wrong passwords that swtpm allows
		chip.Off()
		chip.On()
		measureFirmware(t, p)
		must.Eq(t, first, fingerprint(t, SourceTPM, p))
	}
}

func measureFirmware(t *testing.T, p Places) {
	chip, err := openTPM(p.TPM)
	must.NoError(t, err)
	defer chip.close()
	for pcr := range tpm2.TPMHandle(16) {
		_, err := tpm2.PCREvent{
			PCRHandle: tpm2.AuthHandle{Handle: pcr, Auth: tpm2.PasswordAuth(nil)},
			EventData: tpm2.TPM2BEvent{Buffer: newMaterial()},
		}.Execute(chip)
		must.NoError(t, err)
	}
}

func TestFullAnotherTPMOrADamagedFileGivesAnotherKey(t *testing.T) {
	p, _ := withTPM(t)
	first := fingerprint(t, SourceTPM, p)
	p.TPM = swtpm.Start(t).Socket
	second := fingerprint(t, SourceTPM, p)
	must.NotEq(t, first, second)
	must.Eq(t, second, fingerprint(t, SourceTPM, p))

	for _, damaged := range []string{"", "{}", `{"Public":"AAAA","Private":"AAAA"}`} {
		write(t, p.sealedKey(), damaged)
		must.NotEq(t, second, fingerprint(t, SourceTPM, p))
	}
}

func TestFullATPMThatIsAwayForOneBootKeepsItsKey(t *testing.T) {
	p, chip := withTPM(t)
	usual := fingerprint(t, SourceTPM, p)
	chip.Off()
	var spare Keys
	synctest.Test(t, func(t *testing.T) { spare = find(t, SourceHost, p) })
	must.SliceEmpty(t, spare.Spent)
	must.True(t, spare.TPMAway)

	chip.On()
	back := find(t, SourceTPM, p)
	must.Eq(t, usual, mark(back.Sealer))
	must.Eq(t, mark(spare.Sealer), mark(back.Former[0]))
}

func TestFullATPMWhoseDriverIsLateIsWaitedFor(t *testing.T) {
	p, chip := withTPM(t)
	usual := fingerprint(t, SourceTPM, p)
	p.TPM += ".late"
	synctest.Test(t, func(t *testing.T) {
		time.AfterFunc(tpmLate/2, func() { _ = os.Symlink(chip.Socket, p.TPM) })
		must.Eq(t, usual, fingerprint(t, SourceTPM, p))
	})
}

func TestFullATPMWithAnOwnersPasswordIsLeftAlone(t *testing.T) {
	p, _ := withTPM(t)
	chip, err := openTPM(p.TPM)
	must.NoError(t, err)
	_, err = tpm2.HierarchyChangeAuth{AuthHandle: tpm2.TPMRHOwner, NewAuth: tpm2.TPM2BAuth{Buffer: []byte("owner")}}.Execute(chip)
	must.NoError(t, err)
	chip.close()
	find(t, SourceHost, p)
	must.FileNotExists(t, p.sealedKey())
}

func TestFullAKeyFileTakesOverFromTheTPM(t *testing.T) {
	p, _ := withTPM(t)
	sealed := fingerprint(t, SourceTPM, p)
	p.KeyFile = p.oldKey()
	keys := find(t, SourceFile, p)
	must.Eq(t, sealed, mark(keys.Former[0]))
	must.Eq(t, []string{p.sealedKey()}, keys.Spent)
}
